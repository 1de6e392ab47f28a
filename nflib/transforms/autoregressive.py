"""The autoregressive structure of MAF (arXiv:1705.07057) and IAF (arXiv:1606.04934)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .masked import MaskedMLP, join
from .networks import as_columns, as_result, context_columns
from .scalar import ScalarMap, require_scalar_map


class Autoregressive(nn.Module):
    r"""Moves each coordinate as a function of the earlier ones.

    .. math:: v_i = \tau\big(u_i;\, c_i(u_{<i}, \text{context})\big), \qquad
        \log|\det J| = \sum_i \log \tau'(u_i)

    ``forward`` is one pass of a masked network. ``inverse`` needs :math:`u_{<i}` before it can
    find :math:`u_i`, so it takes :math:`d` small steps. A ``hidden`` width below :math:`d - 1` leaves
    some coordinates blind to their nearest predecessors.

    Maps ``(..., dim)``, with a context ``(..., context_dim)``, to the same shape and a log-det ``(...)``.

    >>> layer = nflib.Autoregressive(3, nflib.SplineMap(), hidden=(16,))
    >>> u, log_det = layer.inverse(torch.randn(10, 3))
    >>> u.shape, log_det.shape
    (torch.Size([10, 3]), torch.Size([10]))
    """

    def __init__(
        self,
        dim: int,
        scalar_map: ScalarMap,
        *,
        hidden: Sequence[int] = (64, 64),
        context_dim: int = 0,
    ) -> None:
        super().__init__()
        self.dim, self.context_dim = dim, context_dim
        self.scalar_map = require_scalar_map(scalar_map)
        self.conditioner = MaskedMLP(dim, context_dim, hidden, scalar_map.n_params)

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        columns = as_columns(u)
        params = self.conditioner(columns, context_columns(context, self.context_dim, u))
        bands = columns.split([p.shape[1] for p in params]) if len(params) > 1 else [columns]
        v, log_slope = zip(*map(self.scalar_map, bands, params), strict=True)
        return as_result(join(v), join(log_slope), u)

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        coordinates, log_slopes = as_columns(v).unbind(), []

        def solve(i: int, params: Tensor) -> Tensor:
            u_i, log_slope = self.scalar_map.inverse(coordinates[i], params)
            log_slopes.append(log_slope)
            return u_i

        u = self.conditioner.sweep(solve, context_columns(context, self.context_dim, v))
        return as_result(u, torch.stack(log_slopes), v)
