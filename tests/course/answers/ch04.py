"""Right and wrong answers to the exercises of chapter 4."""

import math

import torch

import nflib

BASE_TERM = -0.5 * math.log(2 * math.pi * math.e)
FORWARD, REVERSE = math.log(2) - 0.25, 2 - math.log(2)


def with_a_layer(flow, x, mean, sd):
    u, log_det = nflib.Affine(len(sd), shift=-mean / sd, scale=1 / sd)(x)
    return flow.log_prob(u) + log_det


def linear(matrix_from_covariance, correction=0):
    def answer(x):
        matrix = matrix_from_covariance(x.T.cov(correction=correction))
        return matrix, -matrix @ x.mean(0)

    return answer


def inverse_root(covariance):
    values, vectors = torch.linalg.eigh(covariance)
    return vectors @ values.rsqrt().diag() @ vectors.T


def inverse_cholesky(covariance):
    return torch.linalg.cholesky(covariance).inverse()


ANSWERS = {
    "4.1": {
        "right": [[1 / 2, -2, BASE_TERM - math.log(2)], torch.tensor([0.5, -2, -2.112])],
        "wrong": {
            "3 numbers": 0.5,
            "scale of f": (2, 4, -2.112),
            "not n - 1": (0.447, -1.789, -2.124),
            "not by the variance": (0.25, -1, -2.43),
            "scaled too": (0.5, -4, -2.112),
            "shift has the wrong sign": (0.5, 2, -2.112),
            "the loss": (0.5, -2, 2.112),
            "the sum": (0.5, -2, -10.560),
            "not its maximum": (0.5, -2, 2.6e-5),
            "is missing": (0.5, -2, BASE_TERM),
            "log-det has the wrong sign": (0.5, -2, BASE_TERM + math.log(2)),
            "constant": (0.5, -2, -1.193),
        },
    },
    "4.2": {
        "right": [with_a_layer],
        "wrong": {
            "missing": lambda flow, x, m, s: flow.log_prob((x - m) / s),
            "wrong sign": lambda flow, x, m, s: flow.log_prob((x - m) / s) + s.prod().log(),
            "average": lambda flow, x, m, s: flow.log_prob((x - m) / s) - s.log().mean(),
            "x itself": lambda flow, x, m, s: flow.log_prob(x) - s.log().sum(),
        },
    },
    "4.3": {
        "right": [[FORWARD, REVERSE]],
        "wrong": {
            "swapped": (REVERSE, FORWARD),
            "never negative": (-FORWARD, -REVERSE),
            "bits": (0.639, 1.885),
            "variance is 4": (0.347, 0.653),
            "entropy": (1.862, 3.419),
        },
    },
    "4.4": {
        "right": [linear(inverse_root), linear(lambda c: -inverse_cholesky(c).flip(0))],
        "wrong": {
            "not n - 1": linear(inverse_root, correction=1),
            "correlated": linear(lambda c: c.diag().rsqrt().diag()),
            "square root": linear(torch.inverse),
            "matrix of f": linear(torch.linalg.cholesky),
            "transposed": linear(lambda c: inverse_cholesky(c).T),
            "through W": lambda x: (linear(inverse_root)(x)[0], -x.mean(0)),
            "shape": lambda x: (1 / x.std(0), -x.mean(0)),
        },
    },
    "4.5": {
        "right": [0.5 * math.log(37 / 4)],
        "wrong": {"by log 2": 1.805, "Subtract the entropy": 2.531, "width of each mode": 1.099},
    },
}
