"""The coupling structure of Dinh et al. (2017), arXiv:1605.08803."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .networks import MLP, OnColumns, as_columns, as_result, context_columns
from .scalar import ScalarMap, require_scalar_map


class Coupling(nn.Module):
    r"""Keeps the coordinates where ``mask`` is true, and moves the others as a function of them.

    .. math:: v_A = u_A, \qquad v_B = \tau\big(u_B;\, c(u_A, \text{context})\big), \qquad
        \log|\det J| = \sum_{i \in B} \log \tau'(u_i)

    Both directions cost one pass of the conditioner :math:`c`, an MLP with the ``hidden`` widths.
    Any module can be the ``conditioner`` instead. It maps ``(n, kept + context_dim)`` to
    ``(n, n_params, moved)``, or to that with the last two axes flattened. Start its last layer at
    zero, so that the coupling starts as the identity.

    Maps ``(..., d)``, with a context ``(..., context_dim)``, to the same shape and a log-det ``(...)``.

    >>> layer = nflib.Coupling([True, False, False], nflib.AffineMap(), hidden=(16,))
    >>> v, log_det = layer(torch.randn(10, 3))
    >>> v.shape, log_det.shape
    (torch.Size([10, 3]), torch.Size([10]))
    """

    kept: Tensor
    moved: Tensor

    def __init__(
        self,
        mask: Sequence[bool] | Tensor,
        scalar_map: ScalarMap,
        *,
        hidden: Sequence[int] = (64, 64),
        context_dim: int = 0,
        conditioner: nn.Module | None = None,
    ) -> None:
        super().__init__()
        keep = torch.as_tensor(mask)
        if keep.ndim != 1 or not (keep == keep.bool()).all() or keep.all():
            raise ValueError(
                "mask must hold one boolean a coordinate, at least one of them False (moved); "
                f"got {keep.tolist()}."
            )
        self.dim, self.context_dim = len(keep), context_dim
        self.register_buffer("kept", torch.where(keep != 0)[0])
        self.register_buffer("moved", torch.where(keep == 0)[0])
        self.scalar_map = require_scalar_map(scalar_map)
        inputs, outputs = len(self.kept) + context_dim, scalar_map.n_params * len(self.moved)
        self.conditioner = (
            MLP(inputs, hidden, outputs)
            if conditioner is None
            else OnColumns(conditioner, scalar_map.n_params, len(self.moved))
        )

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.couple(self.scalar_map, u, context)

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.couple(self.scalar_map.inverse, v, context)

    def couple(
        self, move: Callable[..., tuple[Tensor, Tensor]], points: Tensor, context: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The kept part is the same on both sides, so the two directions differ only in `move`."""
        columns = as_columns(points)
        given, old = columns.index_select(0, self.kept), columns.index_select(0, self.moved)
        if self.context_dim:
            given = torch.cat([given, context_columns(context, self.context_dim, points)])
        params = self.conditioner(given).reshape(self.scalar_map.n_params, *old.shape)
        new, log_slope = move(old, params)
        return as_result(columns.index_copy(0, self.moved, new), log_slope, points)
