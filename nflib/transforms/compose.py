"""New transforms from old ones."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

Transform = Any  # an nn.Module that also has `inverse`, which no static type can say


class Stack(nn.Module):
    r"""Layers applied first to last, so undone last to first; their log-dets add.

    .. math:: v = t_K(\cdots t_1(u)), \qquad
        \log|\det J| = \sum_k \log|\det J_{t_k}(u_{k-1})|

    A stack can be indexed, sliced and iterated like a list.

    Maps ``(..., d)`` to the same shape, with a log-det of shape ``(...)``.

    >>> stack = nflib.Stack(nflib.Affine(1, scale=2.0), nflib.Exp())
    >>> v, log_det = stack(torch.tensor([1.0]))
    >>> print(f"{v.item():.3f} {log_det.item():.3f}")  # e^2, and log 2 + 2
    7.389 2.693
    """

    def __init__(self, *transforms: nn.Module) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(map(require_transform, transforms))

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        total = u.new_zeros(u.shape[:-1])
        for layer in self.layers:
            u, log_det = layer(u, context)
            total = total + log_det
        return u, total

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        total = v.new_zeros(v.shape[:-1])
        for layer in reversed(self.layers):
            v, log_det = layer.inverse(v, context)
            total = total + log_det
        return v, total

    def __getitem__(self, index: int | slice) -> Transform:
        return Stack(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Transform]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)


class Inverse(nn.Module):
    r"""A transform with its two directions swapped, :math:`v = t^{-1}(u)`.

    Maps ``(..., d)`` to the same shape, with a log-det of shape ``(...)``.

    >>> log = nflib.Inverse(nflib.Exp())
    >>> log(torch.tensor([1.0]))[0]
    tensor([0.])
    """

    def __init__(self, transform: nn.Module) -> None:
        super().__init__()
        self.transform = require_transform(transform)

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.transform.inverse(u, context)

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.transform(v, context)


def require_transform(candidate: object) -> Transform:
    if not isinstance(candidate, nn.Module) or type(candidate) is nn.Sequential:
        raise TypeError(
            f"A transform is one nn.Module instance, but got {candidate!r}. "
            "Pass several layers as Stack(*layers)."
        )
    if isinstance(getattr(candidate, "n_params", None), int) and not list(candidate.parameters()):
        raise TypeError(
            f"{type(candidate).__name__} is a scalar map, and needs a structure to give it "
            "parameters: put it in Elementwise, Coupling or Autoregressive."
        )
    return candidate


def leaves(transform: nn.Module) -> list[nn.Module]:
    """The layers inside any nesting of stacks and inverses, in the order that they act."""
    if isinstance(transform, Stack):
        return [leaf for layer in transform for leaf in leaves(layer)]
    return leaves(transform.transform)[::-1] if isinstance(transform, Inverse) else [transform]
