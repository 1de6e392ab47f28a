"""The small network that gives a scalar map its parameters.

Points are held as *columns* here, as in the equations: h = W u + b. A row of the result is then
one quantity over the whole batch, which is the layout that scalar maps are quickest on.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


def as_columns(points: Tensor) -> Tensor:
    """(..., d) to (d, n)."""
    rows = points if points.ndim == 2 else points.reshape(-1, points.shape[-1])
    return rows.t().contiguous()


def as_result(columns: Tensor, log_slopes: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Columns and their log-slopes, to the points and log-det of a transform applied to ``like``."""
    rows, log_det = columns.t(), log_slopes.sum(0)
    if like.ndim == 2:  # even a reshape that changes nothing costs a step of the backward pass
        return rows, log_det
    return rows.reshape(like.shape), log_det.reshape(like.shape[:-1])


def context_columns(context: Tensor | None, context_dim: int, points: Tensor) -> Tensor:
    """A column of context for each point; it has no rows where the layer takes no context."""
    if context_dim == 0:
        return points.new_empty(0, points.shape[:-1].numel())
    if context is None:
        raise ValueError(f"This layer needs a context of width {context_dim}.")
    return as_columns(context.expand(*points.shape[:-1], -1))


class Dense(nn.Module):
    """W h + b. With ``zero`` it starts at 0, which starts a scalar map at the identity."""

    def __init__(self, inputs: int, outputs: int, zero: bool = False) -> None:
        super().__init__()
        limit = 0.0 if zero else max(inputs, 1) ** -0.5
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-limit, limit))
        self.bias = nn.Parameter(torch.empty(outputs, 1).uniform_(-limit, limit))

    def forward(self, h: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.weight, h)


class MLP(nn.Module):
    """A ReLU network from (inputs, n) to (outputs, n), whose output starts at zero."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        widths = [inputs, *require_widths(hidden)]
        self.hidden = nn.ModuleList(Dense(*pair) for pair in pairwise(widths))
        self.output = Dense(widths[-1], outputs, zero=True)

    def forward(self, h: Tensor) -> Tensor:
        for layer in self.hidden:
            h = layer(h).relu_()
        return self.output(h)


class OnColumns(nn.Module):
    """Lets an ordinary network, which takes points as rows, stand in for an MLP."""

    def __init__(self, network: nn.Module, n_params: int, moved: int) -> None:
        super().__init__()
        self.network, self.shapes = network, [(n_params, moved), (n_params * moved,)]

    def forward(self, columns: Tensor) -> Tensor:
        params = self.network(columns.T.contiguous())
        if params.shape[1:] not in self.shapes:
            raise ValueError(
                f"For each row the conditioner must return shape {self.shapes[0]}, a row for each "
                f"parameter, or that flattened. It returned {tuple(params.shape[1:])}."
            )
        return params.flatten(1).T


def require_widths(hidden: Sequence[int]) -> Sequence[int]:
    if not isinstance(hidden, Sequence) or any(width < 1 for width in hidden):
        raise ValueError(f"hidden must be a tuple of widths, such as (64, 64); got {hidden!r}.")
    return hidden
