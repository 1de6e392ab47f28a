import math

import torch


def summarise(
    log_z=lambda log_w: log_w.logsumexp(0) - math.log(len(log_w)),
    ess=lambda log_w: 1 / log_w.softmax(0).square().sum(),
):
    return lambda log_w: (log_z(log_w), ess(log_w))


def non_centred(factors=9, shift=1, second=torch.exp):
    def answer(u):
        x = shift * u[:, :1] + u[:, 1:2].exp() * u
        x[:, 0], x[:, 1] = u[:, 0], second(u[:, 1])
        return x, factors * u[:, 1]

    return answer


ANSWERS = {
    "10.1": {
        "right": [(3, 2.167, 2.88)],
        "wrong": {
            "not their sum": (12, 2.167, 2.88),
            "upside down": (0.5, 0.917, 2.88),
            "plain mean": (3, 1.5, 2.88),
            "not by n": (3, 6.5, 2.88),
            "ESS / n": (3, 2.167, 0.72),
        },
    },
    "10.2": {
        "right": [[1, 2]],
        "wrong": {
            "true mean": (1.5, 2),
            "upside down": (2, 2),
            "the mode": (0.5, 1.5),
            "already": (1, 1.5),
            "You divided": (1, 1),
        },
    },
    "10.3": {
        "right": [
            summarise(),
            summarise(ess=lambda v: math.exp(2 * v.logsumexp(0) - (2 * v).logsumexp(0))),
        ],
        "wrong": {
            "the ELBO": summarise(log_z=torch.mean),
            "Subtract log n": summarise(log_z=lambda v: v.logsumexp(0)),
            "underflow": summarise(log_z=lambda v: v.exp().mean().log()),
            "back": summarise(log_z=lambda v: (v - v.max()).exp().mean().log()),
            "0 / 0": summarise(ess=lambda v: v.exp().sum() ** 2 / (2 * v).exp().sum()),
        },
    },
    "10.4": {
        "right": [non_centred()],
        "wrong": {
            "still log τ": non_centred(second=torch.clone),
            "shift": non_centred(shift=0),
            "not the step": non_centred(factors=8),
            "only one factor": non_centred(factors=1),
            "wrong sign": non_centred(factors=-9),
        },
    },
    "10.5": {
        "right": [(0.614, 1.814)],
        "wrong": {
            "entropy remains": (0, 1.814),
            "prior's entropy": (1.419, 1.814),
            "noise's entropy": (0.726, 1.814),
            "adds 1/2": (0.114, 1.814),
            "larger than it expects": (0.614, 0.614),
            "not retrained": (0.614, 1.072),
            "shrinks it": (0.614, 2.614),
            "ignore y": (0.614, 1.419),
        },
    },
    "10.6": {
        "right": [(16 / 25, 4 / 5)],
        "wrong": {
            "Square s": (0.4, 0.8),
            "reciprocal": (1.5625, 1.25),
            "marginals": (0.64, 0.64),
            "across the ridge": (0.64, -0.8),
        },
    },
}
