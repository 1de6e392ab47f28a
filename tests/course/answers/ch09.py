"""Right and wrong answers to the exercises of chapter 9."""

import numpy as np
import torch


def noise(x, h):
    return h * (torch.rand_like(x) - 0.5)


def with_numpy(x, h, low):
    x = x.numpy()
    return np.random.default_rng(0).uniform(np.maximum(x - h / 2, low), x + h / 2)


ANSWERS = {
    "9.1": {
        "right": [(-12.593, -13.286), torch.tensor([-12.5929, -13.286])],
        "wrong": {
            "the log-density": (-7.7, -7.7),
            "You divided": (-2.807, -2.114),
            "not their sum": (-7.364, -7.477),
            "its width is h": (-15.365, -16.059),
            "cut off at the bound": (-12.593, -12.593),
            "the smaller one": (-12.593, -11.9),
        },
    },
    "9.2": {
        "right": [[1 / 50, 0.141]],
        "wrong": {
            "one difference": (0.4, 2.828),
            "not by n": (0.001, 0.007),
            "must use the covariance": (0.141, 0.141),
            "subtracted": (0.199, 0.141),
            "Both means": (0.02, 0.1),
            "add as variances": (0.02, 0.2),
            "2 numbers": 0.02,
        },
    },
    "9.3": {
        "right": [with_numpy, lambda x, h, low: low + (x + noise(x, h) - low).abs()],
        "wrong": {
            "still tied": lambda x, h, low: x + h * (torch.rand(1) - 0.5),
            "starts at x": lambda x, h, low: x + h * torch.rand_like(x),
            "twice too wide": lambda x, h, low: x + noise(x, 2 * h),
            "Away from the bound": lambda x, h, low: x + h * torch.randn_like(x),
            "below `low`": lambda x, h, low: x + noise(x, h),
            "piles rows": lambda x, h, low: (x + noise(x, h)).clamp(min=low),
            "On the bound": lambda x, h, low: (x - h / 2).clamp(min=low) + h * torch.rand_like(x),
            "shape of x": lambda x, h, low: None,
        },
    },
    "9.4": {
        "right": [0.589, 0.588],
        "wrong": {
            "twice too wide": 0.999,
            "halved the variance": 0.755,
            "each tail": 0.478,
            "one side only": 0.795,
            "not flat": 0.45,
        },
    },
    "9.6": {
        "right": [[2980, 12_100]],
        "wrong": {
            "Undo the logarithm": (8, 9.40),
            "scale s = 2 is missing": (54.6, 110),
            "applied asinh": (2980, 1150),
        },
    },
}
