"""Right and wrong answers to the exercises of chapter 6."""

import math

import numpy as np
import torch


def inverse(
    seen=lambda v, m: m * v,
    undo=lambda v, b, a: (v - b) / a.exp(),
    log_det=lambda a, m: -a[:, m == 0].sum(1),
    copy_kept=True,
):
    def answer(v, m, network):
        b, a = network(seen(v, m))
        u = undo(v, b, a)
        return torch.where(m == 1, v, u) if copy_kept else u, log_det(a, m)

    return answer


def by_sets(masks):
    dim = masks.shape[1]
    sources = [{i} for i in range(dim)]
    for kept in masks.tolist():
        seen = set().union(*(sources[j] for j in range(dim) if kept[j]))
        sources = [own if keep else own | seen for own, keep in zip(sources, kept, strict=True)]
    return np.array([[j in own for j in range(dim)] for own in sources])


ANSWERS = {
    "6.1": {
        "right": [[11.389, -2.368, 1], torch.tensor([11.389, -2.368, 1.0])],
        "wrong": {
            "shifted before": (5 * math.exp(2), -3 / math.e, 1),
            "multiply by exp(a)": (6, -1, 1),
            "wrong sign": (11.389, -2.368, -1),
            "determinant itself": (11.389, -2.368, 2.718),
            "with their signs": (11.389, -2.368, 3),
            "Give 3 numbers": 1.0,
        },
    },
    "6.2": {
        "right": [inverse()],
        "wrong": {
            "saw the moved": inverse(seen=lambda v, m: v),
            "wrong way round": inverse(seen=lambda v, m: (1 - m) * v),
            "reverse order": inverse(undo=lambda v, b, a: v / a.exp() - b),
            "have moved": inverse(copy_kept=False),
            "wrong sign": inverse(log_det=lambda a, m: a @ (1 - m)),
            "counts the kept": inverse(log_det=lambda a, m: -a.sum(1)),
        },
    },
    "6.3": {
        "right": [[1.0, 2.0, -1.792]],
        "wrong": {
            "undid U first": (-0.333, 5.333, -1.792),
            "Now solve": (4, 6, -1.792),
            "wrong sign": (1, 2, 1.792),
            "determinant itself": (1, 2, 0.167),
            "you added": (1, 2, -math.log(5)),
        },
    },
    "6.4": {
        "right": [by_sets],
        "wrong": {
            "transposed": lambda masks: by_sets(masks).T,
            "wrong order": lambda masks: by_sets(masks.flip(0)),
            "True means kept": lambda masks: by_sets(~masks),
            "chains": lambda masks: np.any([by_sets(kept[None]) for kept in masks], 0),
        },
    },
    "6.5": {
        "right": [(0.051, 0.551), (-math.log(0.95), 0.5515)],
        "wrong": {
            "That is the reverse KL": (0.551, 0.051),
            "cannot be negative": (-0.051, 0.551),
            "too low on the modes": (0, 0.551),
            "only the strays": (0.051, 0.600),
            "log(epsilon) is missing": (0.051, 0.701),
            "epsilon * c alone": (0.051, 0.75),
        },
    },
    "6.6": {
        "right": [0.636],
        "wrong": {"one coordinate": 0.318, "KL(q || p)": 1.614, "Zero needs": 0},
    },
}
