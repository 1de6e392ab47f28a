"""Base densities p_Z: modules with ``dim``, ``log_prob(z)`` and ``sample(shape)``."""

import math
from numbers import Integral

import torch
from torch import Tensor, nn


class Base(nn.Module):
    dim: int
    origin: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        if not isinstance(dim, Integral) or dim < 1:
            raise ValueError(f"dim is the number of columns, at least 1; got {dim!r}.")
        self.dim = int(dim)
        # Follows .double() and .to(device), so that the draws do too.
        self.register_buffer("origin", torch.zeros(dim), persistent=False)

    def log_prob(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def sample(self, shape: tuple[int, ...]) -> Tensor:
        raise NotImplementedError


class StandardNormal(Base):
    r"""The usual base, :math:`\log p_Z(z) = -\tfrac12 \|z\|^2 - \tfrac d2 \log 2\pi`.

    ``log_prob`` maps ``(..., d)`` to ``(...)``, and ``sample(shape)`` gives ``(*shape, d)``.

    >>> nflib.StandardNormal(1).log_prob(torch.zeros(1))
    tensor(-0.9189)
    """

    def log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * ((z * z).sum(-1) + self.dim * math.log(2 * math.pi))

    def sample(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(*shape, self.dim, dtype=self.origin.dtype, device=self.origin.device)


class StudentT(Base):
    r"""A heavy-tailed base: independent Student-t coordinates with ``df`` degrees of freedom.

    .. math:: p_Z(z) \propto \prod_i \big(1 + z_i^2 / \nu\big)^{-(\nu + 1) / 2}

    ``log_prob`` maps ``(..., d)`` to ``(...)``, and ``sample(shape)`` gives ``(*shape, d)``.

    >>> nflib.StudentT(1, df=1.0).log_prob(torch.zeros(1))  # the Cauchy density, 1 / pi
    tensor(-1.1447)
    """

    df: Tensor

    def __init__(self, dim: int, df: float = 4.0) -> None:
        super().__init__(dim)
        if not 0 < df < math.inf:
            raise ValueError(f"df must be positive and finite, got {df}.")
        self.register_buffer("df", torch.tensor(float(df)))

    def log_prob(self, z: Tensor) -> Tensor:
        return self.coordinate().log_prob(z).sum(-1)

    def sample(self, shape: tuple[int, ...]) -> Tensor:
        return self.coordinate().sample((*shape, self.dim))

    def coordinate(self) -> torch.distributions.StudentT:
        return torch.distributions.StudentT(self.df, validate_args=False)
