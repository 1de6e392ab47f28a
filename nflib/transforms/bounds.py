"""Fixed maps from the real line onto a half-line or an interval.

Outside its range each inverse gives a finite stand-in and a log-det of -inf. The density there
is then exactly zero, and no NaN reaches the gradients of the other rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

Limits = Sequence[tuple[float | None, float | None]]


class Exp(nn.Module):
    r"""Onto the positive numbers: :math:`v = e^u`, with :math:`\log|\det J| = \sum_i u_i`.

    Maps ``(..., d)`` to the same shape, with a log-det of shape ``(...)``.

    >>> nflib.Exp()(torch.tensor([0.0, 1.0]))
    (tensor([1.0000, 2.7183]), tensor(1.))
    """

    context_dim = 0

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return u.exp(), u.sum(-1)

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outside = v <= 0
        u = v.masked_fill(outside, 1).log()
        return u, -u.masked_fill(outside, torch.inf).sum(-1)


class Sigmoid(nn.Module):
    r"""Onto (0, 1): :math:`v = \sigma(u)`, with slope :math:`\sigma(u)\,\sigma(-u)`.

    Maps ``(..., d)`` to the same shape, with a log-det of shape ``(...)``.

    >>> nflib.Sigmoid()(torch.tensor([0.0]))
    (tensor([0.5000]), tensor(-1.3863))
    """

    context_dim = 0

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return u.sigmoid(), (logsigmoid(u) + logsigmoid(-u)).sum(-1)

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return log_odds(v, 1 - v)


def log_odds(below: Tensor, above: Tensor) -> tuple[Tensor, Tensor]:
    """log(below / above) and -log(below * above), from a point's distances to the two ends."""
    outside = (below <= 0) | (above <= 0)
    log_below, log_above = below.masked_fill(outside, 1).log(), above.masked_fill(outside, 1).log()
    return log_below - log_above, -(log_below + log_above).masked_fill(outside, torch.inf).sum(-1)


class Bounds(nn.Module):
    r"""Onto an open box, given as a ``(low, high)`` pair a column with ``None`` for an open end.

    A column becomes :math:`l + e^u`, :math:`h - e^u` or :math:`l + (h - l)\,\sigma(u)`, or stays
    as it is.

    Maps ``(..., d)`` to the same shape, with a log-det of shape ``(...)``.

    >>> nflib.Bounds([(None, None), (0, None), (2, 4)])(torch.zeros(3))[0]
    tensor([0., 1., 3.])
    """

    context_dim = 0
    limits: Tensor
    one_sided: Tensor
    two_sided: Tensor

    def __init__(self, bounds: Limits) -> None:
        super().__init__()
        limits = as_limits(bounds)
        ends = limits.isfinite().sum(0)
        self.dim = len(ends)
        self.exp, self.sigmoid = Exp(), Sigmoid()
        self.register_buffer("limits", limits)  # float64, so that .double() finds them unrounded
        self.register_buffer("one_sided", torch.where(ends == 1)[0])
        self.register_buffer("two_sided", torch.where(ends == 2)[0])

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        edge, sign, low, high = self.ends(u)
        distance, log_det_one = self.exp(u[..., self.one_sided])
        share, log_det_two = self.sigmoid(u[..., self.two_sided])
        v = u.index_copy(-1, self.one_sided, edge + sign * distance)
        v = v.index_copy(-1, self.two_sided, torch.lerp(low, high, share))
        # Rounding can land a point on its bound, where the density is zero: step back inside.
        limits = self.limits.to(u)
        v = v.clamp(*just_inside(limits))
        return v, log_det_one + log_det_two + (high - low).log().sum()

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        edge, sign, low, high = self.ends(v)
        logs, log_det_one = self.exp.inverse(sign * (v[..., self.one_sided] - edge))
        boxed = v[..., self.two_sided]
        logits, log_det_two = log_odds(boxed - low, high - boxed)
        u = v.index_copy(-1, self.one_sided, logs).index_copy(-1, self.two_sided, logits)
        return u, log_det_one + log_det_two + (high - low).log().sum()

    def ends(self, like: Tensor) -> tuple[Tensor, ...]:
        """The edge and direction of each half-line, then both ends of each interval."""
        limits = self.limits.to(like)
        low, high = limits[:, self.one_sided]
        upward = low.isfinite()
        return torch.where(upward, low, high), 2 * upward - 1, *limits[:, self.two_sided]


def just_inside(limits: Tensor) -> Tensor:
    """The nearest floats within (2, d) limits. An open end stays open, so overflow still shows."""
    return torch.where(limits.isinf(), limits, limits.nextafter(limits.flip(0)))


def as_limits(bounds: Limits) -> Tensor:
    """Pairs with None for an open end, to a (2, d) tensor with infinities."""
    try:
        pairs = [
            (-torch.inf if low is None else float(low), torch.inf if high is None else float(high))
            for low, high in bounds
        ]
    except (TypeError, ValueError):
        pairs = []
    if not pairs or not all(low < high for low, high in pairs):
        raise ValueError(
            "bounds must hold one (low, high) pair a column, with low < high and None for an "
            f"open end, such as [(0, None), (0, 1)]; got {bounds!r}."
        )
    return torch.tensor(pairs, dtype=torch.float64).T.contiguous()
