"""Right and wrong answers to the exercises of chapter 11."""

import math

import torch
from torch import nn
from torch.nn.functional import logsigmoid, softplus


def rescale(forward_sign, inverse_sign, power=-1):
    class Layer(nn.Module):
        def __init__(self, dim):
            super().__init__()
            self.s = nn.Parameter(torch.zeros(dim))

        def forward(self, u, context=None):
            return u * (power * self.s).exp(), forward_sign * self.s.expand_as(u).sum(-1)

        def inverse(self, v, context=None):
            return v / (power * self.s).exp(), inverse_sign * self.s.expand_as(v).sum(-1)

    return Layer


def radial(beta, alpha=torch.exp):
    return lambda a, b: (alpha(a), beta(alpha(a), b))


def alternate(points):
    return points[..., ::2], points[..., 1::2]


def halves(points):
    return points.chunk(2, -1)


def short_half_first(points):
    return points.tensor_split([points.shape[-1] // 2], -1)


def pack(kept, moved):
    return torch.cat([kept, moved], -1)


def weave(kept, moved):
    points = pack(kept, moved)
    points[..., ::2], points[..., 1::2] = kept, moved
    return points


def coupling(split, join, inverse_split, inverse_join):
    class Layer(nn.Module):
        def __init__(self, dim):
            super().__init__()
            self.network = nn.Linear(dim - dim // 2, 2 * (dim // 2))

        def forward(self, u, context=None):
            kept, moved = split(u)
            b, a = self.network(kept).chunk(2, -1)
            return join(kept, moved * a.exp() + b), a.sum(-1)

        def inverse(self, v, context=None):
            kept, moved = inverse_split(v)
            b, a = self.network(kept).chunk(2, -1)
            return inverse_join(kept, (moved - b) / a.exp()), -a.sum(-1)

    return Layer


def shuffle(*saved, persistent=True, seed=None, as_parameters=False):
    class Layer(nn.Module):
        def __init__(self, dim):
            super().__init__()
            generator = None if seed is None else torch.Generator().manual_seed(seed)
            order = torch.randperm(dim, generator=generator)
            for name, value in {"order": order, "undo": order.argsort()}.items():
                if name in saved:
                    self.register_buffer(name, value, persistent=persistent)
                else:
                    setattr(self, name, nn.Parameter(value, False) if as_parameters else value)

        def forward(self, u, context=None):
            return u[..., self.order], u.new_zeros(u.shape[:-1])

        def inverse(self, v, context=None):
            return v[..., self.undo], v.new_zeros(v.shape[:-1])

    return Layer


def squash(for_root, for_log=None, choose=torch.where):
    def answer(u):
        v = choose(u > 1, 2 * for_root(u).sqrt() - 1, u)
        return v, choose(u > 1, -0.5 * (for_log or for_root)(u).log(), 0 * u)

    return answer


def target(residuals, reduce=torch.sum, prior=1):
    def answer(x, t, y):
        squares = residuals(y, x[0] + x[1] * t) ** 2
        return 7 - 2 * reduce(squares) - prior * (x @ x) / 18

    return answer


def matched(y, prediction):
    return y - prediction[:, None]


ANSWERS = {
    "11.1": {
        "right": [rescale(-1, 1), rescale(1, -1, power=1)],
        "wrong": {
            "unmended": rescale(1, -1),
            "forward is mended": rescale(-1, -1),
            "inverse is mended": rescale(1, 1),
            "log-det of zero": rescale(0, 0),
            "no longer changes volume": rescale(0, 0, power=0),
            "class itself": rescale(-1, 1)(3),
        },
    },
    "11.2": {
        "right": [
            radial(lambda alpha, b: b.exp() - alpha, alpha=softplus),
            radial(lambda alpha, b: alpha * math.expm1(b)),
        ],
        "wrong": {
            "unmended": radial(lambda alpha, b: softplus(b) - 1),
            "must be positive": radial(lambda alpha, b: softplus(b) - alpha, alpha=lambda a: a),
            "still fold": radial(lambda alpha, b: softplus(b - alpha) - 2 * alpha),
            "clamp": radial(lambda alpha, b: max(softplus(b) - 1, 1e-6 - alpha)),
            "out of reach": radial(lambda alpha, b: softplus(b) - 1, alpha=lambda a: 1 + a.exp()),
            "never negative": radial(lambda alpha, b: softplus(b)),
            "never positive": radial(lambda alpha, b: -alpha * b.sigmoid()),
        },
    },
    "11.3": {
        "right": [coupling(halves, pack, halves, pack), coupling(alternate, pack, halves, weave)],
        "wrong": {
            "unmended": coupling(alternate, pack, alternate, pack),
            "wrong order": coupling(alternate, pack, halves, pack),
            "only forward": coupling(halves, pack, alternate, pack),
            "differ in size": coupling(short_half_first, pack, short_half_first, pack),
        },
    },
    "11.4": {
        "right": [shuffle("order", "undo"), shuffle(as_parameters=True)],
        "wrong": {
            "unmended": shuffle(),
            "samples wrong": shuffle("order"),
            "not the order that forward uses": shuffle("undo"),
            "persistent=False": shuffle("order", "undo", persistent=False),
            "fixed seed": shuffle(seed=0),
        },
    },
    "11.5": {
        "right": [squash(lambda u: u.clamp(min=1)), squash(lambda u: u.clamp(min=1e-6))],
        "wrong": {
            "unmended": squash(lambda u: u),
            "v is mended for negative u": squash(torch.abs),
            "log_slope is mended for negative u": squash(lambda u: u.clamp(min=1), lambda u: u),
            "mask": squash(lambda u: u, choose=lambda mask, a, b: mask * a + ~mask * b),
            "detached": squash(torch.detach),
        },
    },
    "11.6": {
        "right": [target(matched), target(lambda y, line: (y - line).diagonal())],
        "wrong": {
            "unmended": target(torch.sub),
            "Dividing": target(torch.sub, lambda squares: squares.sum() / len(squares)),
            "all pairs": target(torch.sub, torch.mean),
            "use a sum": target(matched, torch.mean),
            "prior has gone": target(matched, prior=0),
            "one number": target(torch.sub, lambda squares: squares.sum(-1)),
        },
    },
    "11.7": {
        "right": [798, 800],
        "wrong": {"only half": 399, "twice": 1596, "base density": 2000},
    },
    "11.8": {
        "right": [
            lambda u: math.log(4) + logsigmoid(2 * u) + logsigmoid(-2 * u),
            lambda u: math.log(4) - 2 * u.abs() - 2 * (-2 * u.abs()).exp().log1p(),
        ],
        "wrong": {
            "rounds": lambda u: (1 - u.tanh() ** 2).log(),
            "epsilon": lambda u: (1 - u.tanh() ** 2 + 1e-6).log(),
            "lasts longer": lambda u: -2 * u.cosh().log(),
            "One tail": lambda u: math.log(4) - 2 * u - 2 * (-2 * u).exp().log1p(),
            "constant": lambda u: -2 * torch.logaddexp(u, -u),
            "sign": lambda u: 2 * u.cosh().log(),
        },
    },
    "11.9": {
        "right": [16.12],
        "wrong": {"positive": -16.12, "all ten": 23.03, "along": 6.91, "half": 32.24},
    },
}
