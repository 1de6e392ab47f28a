"""The structure with a diagonal Jacobian."""

import torch
from torch import Tensor, nn

from .scalar import ScalarMap, require_scalar_map


class Elementwise(nn.Module):
    r"""A scalar map on each coordinate, with free parameters for each.

    .. math:: v_i = \tau(u_i; p_i), \qquad \log|\det J| = \sum_i \log \tau'(u_i; p_i)

    Maps ``(..., dim)`` to the same shape, with a log-det of shape ``(...)``.

    >>> layer = nflib.Elementwise(3, nflib.MixtureMap(components=4))
    >>> v, log_det = layer(torch.randn(10, 3))
    >>> v.shape, log_det.shape
    (torch.Size([10, 3]), torch.Size([10]))
    """

    context_dim = 0

    def __init__(self, dim: int, scalar_map: ScalarMap) -> None:
        super().__init__()
        self.dim = dim
        self.scalar_map = require_scalar_map(scalar_map)
        self.params = nn.Parameter(torch.zeros(dim, scalar_map.n_params))

    def forward(self, u: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        v, log_slope = self.scalar_map(u, self.params_for(u))
        return v, log_slope.sum(-1)

    def inverse(self, v: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        u, log_slope = self.scalar_map.inverse(v, self.params_for(v))
        return u, log_slope.sum(-1)

    def params_for(self, points: Tensor) -> Tensor:
        return self.params.expand(*points.shape, -1).movedim(-1, 0)
