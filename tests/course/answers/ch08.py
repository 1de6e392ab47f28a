"""Right and wrong answers to the exercises of chapter 8."""

import numpy as np
import torch


def params(log=torch.log2, swap=False, inner=slice(1, -1)):
    def answer(us, vs, slopes):
        us, vs = (vs, us) if swap else (us, vs)
        return log(torch.cat([us.diff(), vs.diff(), slopes[inner]]))

    return answer


def from_shares(us, vs, slopes):
    return np.log2(np.r_[np.diff(us) / 8, np.diff(vs) / 4, slopes[1:-1]])


def linear(search=lambda us, vs: vs, log=lambda s: -s.log(), tails=True, flat_tails=True):
    def answer(v, us, vs):
        k = (v[:, None] >= search(us, vs)[1:-1]).sum(1)
        s = (vs[k + 1] - vs[k]) / (us[k + 1] - us[k])
        u, log_slope, outside = us[k] + (v - vs[k]) / s, log(s), v.abs() > 4
        if tails:
            u[outside] = v[outside]
        if flat_tails:
            log_slope[outside] = 0
        return u, log_slope

    return answer


ANSWERS = {
    "8.1": {
        "right": [[16 / 5, 8 / 5], torch.tensor([3.2, 1.6])],
        "wrong": {
            "relative height": (0.3, 1.6),
            "Add the left knot": (1.2, 1.6),
            "swapped": (4.8, 1.6),
            "straight line": (4, 2),
            "d eta / d xi": (3.2, 0.8),
            "log-slope": (3.2, 0.470),
            "D squared": (3.2, 4),
            "2 numbers": 3.2,
        },
    },
    "8.2": {
        "right": [2.414, torch.tensor(2.4142)],
        "wrong": {
            "relative position": 0.707,
            "odds": 5.828,
            "other root": -0.414,
            "sign of beta": 1.586,
            "short cut": 2.364,
        },
    },
    "8.3": {
        "right": [from_shares],
        "wrong": {
            "natural logarithms": params(log=torch.log),
            "sizes themselves": params(log=torch.clone),
            "widths come first": params(swap=True),
            "outer slopes": params(inner=slice(None)),
            "torch.cat": lambda us, vs, slopes: (us.diff(), vs.diff(), slopes[1:-1]),
            "flat tensor": lambda us, vs, slopes: us.diff(),
        },
    },
    "8.4": {
        "right": [linear()],
        "wrong": {
            "That is the forward map": lambda v, us, vs: linear()(v, vs, us),
            "among the us": linear(search=lambda us, vs: us),
            "wrong sign": linear(log=torch.log),
            "slope itself": linear(log=torch.reciprocal),
            "return v there": linear(tails=False),
            "must be 0": linear(flat_tails=False),
        },
    },
    "8.5": {
        "right": [[3.0, 1 / 5]],
        "wrong": {
            "straight line": (1, 0.2),
            "cubic's slope": (3, -3),
            "height in the middle": (3, 0.5),
            "D squared": (3, 1),
        },
    },
    "8.6": {
        "right": [[-14.112, -5.096]],
        "wrong": {
            "normal base, the scaling's log-det is missing": (-13.419, -4.403),
            "t base, the scaling's log-det is missing": (-14.112, -4.403),
            "wrong sign": (-12.726, -3.710),
            "box's edge": (-9.612, -4.671),
        },
    },
}
