"""The masked network of Germain et al. (2015), arXiv:1502.03509, with its units sorted.

A unit's *degree* is the number of leading coordinates that it may depend on, and it connects to
the units of no higher degree. Sorted by degree, those are a prefix of the layer below. So each
weight matrix is a staircase, and the units of one degree can be computed before any later one.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .networks import Dense, require_widths

# Skipping zeros takes more and thinner products, which pays only while each stays large.
MAX_BANDS, MULTIPLICATIONS_A_BAND = 4, 16_000_000
DEGREES_A_BLOCK = 8


class MaskedDense(Dense):
    """From units of degrees ``below`` to ``copies`` runs of units of degrees ``above``."""

    mask: Tensor

    def __init__(
        self, below: list[int], above: list[int], copies: int = 1, zero: bool = False
    ) -> None:
        super().__init__(len(below), copies * len(above), zero)
        self.counts, self.copies = {degree: above.count(degree) for degree in above}, copies
        self.reach = [sum(lower <= degree for lower in below) for degree in above]
        mask = torch.arange(len(below)) < torch.tensor(self.reach * copies)[:, None]
        self.register_buffer("mask", mask.to(self.weight), persistent=False)

    def forward(self, h: Tensor) -> Tensor:
        return join(self.bands(h))

    def bands(self, h: Tensor) -> list[Tensor]:
        """W h + b in bands of consecutive units, each skipping the zeros to the right of its stairs."""
        weight = self.weight * self.mask
        affordable = weight.numel() * h.shape[1] // MULTIPLICATIONS_A_BAND
        count = min(min(MAX_BANDS, len(self.counts)), affordable)  # torch 2.6 compiles pairs only
        if count <= 1:
            return [torch.addmm(self.bias, weight, h)]
        weights, biases = (self.by_copy(rows).chunk(count, 1) for rows in (weight, self.bias))
        bands, end = [], 0
        for weight, bias in zip(weights, biases, strict=True):
            end += weight.shape[1]
            k = self.reach[end - 1]
            bands.append(torch.addmm(bias.flatten(0, 1), weight[..., :k].flatten(0, 1), h[:k]))
        return bands

    def by_copy(self, rows: Tensor) -> Tensor:
        return rows.view(self.copies, rows.shape[0] // self.copies, rows.shape[1])


class MaskedMLP(nn.Module):
    """``n_params`` outputs a coordinate, which see only the context and earlier coordinates."""

    def __init__(self, dim: int, context_dim: int, hidden: Sequence[int], n_params: int) -> None:
        super().__init__()
        self.dim = dim
        lowest = 0 if context_dim or dim == 1 else 1  # degree 0 sees the context alone
        degrees = [[0] * context_dim + list(range(1, dim + 1))]
        for width in require_widths(hidden):
            degrees.append([lowest + unit * (dim - lowest) // width for unit in range(width)])
        self.hidden: Iterable[Any] = nn.ModuleList(MaskedDense(*pair) for pair in pairwise(degrees))
        self.output = MaskedDense(degrees[-1], list(range(dim)), copies=n_params, zero=True)

    def forward(self, u: Tensor, context: Tensor) -> list[Tensor]:
        """One pass from columns (d, n) and (context_dim, n) to parameters (n_params, d, n).

        The parameters come in bands of coordinates, because joining them would cost a large copy.
        """
        h = torch.cat([context, u]) if context.shape[0] else u
        for layer in self.hidden:
            h = layer(h).relu_()
        return [self.output.by_copy(band) for band in self.output.bands(h)]

    def sweep(self, solve: Callable[[int, Tensor], Tensor], context: Tensor) -> Tensor:
        """Builds u a coordinate at a time, as ``u[i] = solve(i, parameters of coordinate i)``.

        Step i computes only the units of degree i, so the d steps use each unmasked weight once.
        """
        *hidden, output = [Steps(layer, self.dim) for layer in (*self.hidden, self.output)]
        u, newest = [], context
        for i in range(self.dim):
            for layer in hidden:
                newest = layer.step(i, newest).relu()
            u.append(solve(i, output.step(i, newest)))
            newest = u[-1][None]
        return torch.stack(u)


class Steps:
    """A masked layer, evaluated one degree at a time while its inputs arrive.

    Many thin products are slow, so the degrees go in blocks. A block's first step gives its units
    all the inputs so far in one product. Each later step adds the newest to the units still open.
    """

    def __init__(self, layer: MaskedDense, dim: int) -> None:
        self.inputs: list[Tensor] = []
        self.counts = [layer.copies * layer.counts.get(degree, 0) for degree in range(dim)]
        sizes = [sum(self.counts[i : i + DEGREES_A_BLOCK]) for i in range(0, dim, DEGREES_A_BLOCK)]
        weights, biases = (
            layer.by_copy(rows).transpose(0, 1).flatten(0, 1).split(sizes)  # sorted by degree
            for rows in (layer.weight, layer.bias)
        )
        self.blocks = list(zip(weights, biases, strict=True))

    def step(self, i: int, new: Tensor) -> Tensor:
        """Takes the inputs of degree i, and returns the units of degree i."""
        if i % DEGREES_A_BLOCK == 0:
            self.weight, self.sums = self.blocks[i // DEGREES_A_BLOCK]
            self.row = self.column = 0
            new, self.inputs = join([*self.inputs, new]), []
        self.inputs.append(new)
        count, end = self.counts[i], self.column + new.shape[0]
        inputs = new if end else new[:, :1]  # until an input arrives, all points have the same sums
        sums = self.sums.addmm(self.weight[self.row :, self.column : end], inputs)
        units, self.sums = sums.split_with_sizes([count, sums.shape[0] - count])
        self.row, self.column = self.row + count, end
        return units if end else units.expand(-1, new.shape[1])


def join(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts)) if len(parts) > 1 else parts[0]
