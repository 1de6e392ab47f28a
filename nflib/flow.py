"""A base density, a transform, and the change-of-variables formula."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .bases import Base
from .batches import in_chunks, rows_a_chunk
from .distribution import FlowDistribution
from .inputs import as_points, require_aligned, require_order
from .saving import load_columns, refuse_rounding, save_columns
from .transforms.compose import Transform, leaves, require_transform

Parametrization = Literal["forward", "reverse"]
Shape = int | Sequence[int]


class Flow(nn.Module):
    r"""The density of :math:`x = f(z)` for :math:`z \sim p_Z`, where :math:`g = f^{-1}`.

    .. math:: \log p_X(x) = \log p_Z(g(x)) + \log|\det J_g(x)| = \log p_Z(z) - \log|\det J_f(z)|

    ``parametrization`` says which of the two maps ``transform`` is: ``"reverse"`` for :math:`g`,
    which makes densities cheap, or ``"forward"`` for :math:`f`, which makes samples cheap.

    Points are ``(..., d)`` and contexts ``(..., context_dim)``; their batch shapes broadcast.
    Arrays, DataFrames and lists are converted. ``context_scaling`` is a transform that the
    context goes through before any layer sees it.

    >>> lognormal = nflib.Flow(nflib.StandardNormal(1), nflib.Exp(), parametrization="forward")
    >>> lognormal.log_prob([[1.0], [-1.0]])
    tensor([-0.9189,    -inf])
    >>> lognormal.sample(5).shape
    torch.Size([5, 1])
    >>> x, log_p = lognormal.rsample_and_log_prob(5)
    >>> torch.allclose(log_p, lognormal.distribution().log_prob(x), atol=1e-5)
    True
    >>> lognormal.to_base([1.0])[0], lognormal.to_data([0.0])[0]
    (tensor([0.]), tensor([1.]))
    """

    anchor: Tensor

    def __init__(
        self,
        base: Base,
        transform: nn.Module,
        parametrization: Parametrization,
        *,
        context_scaling: Transform | None = None,
    ) -> None:
        super().__init__()
        if parametrization not in ("forward", "reverse"):
            raise ValueError(
                "parametrization must be 'reverse' (the transform maps data to base) or "
                f"'forward' (base to data), got {parametrization!r}."
            )
        if not isinstance(base, nn.Module) or not hasattr(base, "dim"):
            raise TypeError(f"base must be a module such as nflib.StandardNormal(d), got {base!r}.")
        self.base, self.transform = base, require_transform(transform)
        self.parametrization = parametrization
        self.context_scaling = context_scaling
        self.dim: int = base.dim
        self.context_dim = check_layers(transform, self.dim)
        self.chunk = rows_a_chunk(transform, self.dim)
        self.fitted_columns: dict[str, list[str]] = {}  # of the DataFrames that a fit has seen
        self.register_state_dict_post_hook(save_columns)
        self.register_load_state_dict_pre_hook(refuse_rounding)
        self.register_load_state_dict_pre_hook(load_columns)
        # Carries the flow's dtype and device, to which every input is converted.
        like = next(transform.parameters(), next(base.buffers(), torch.empty(0)))
        self.register_buffer("anchor", like.new_empty(0), persistent=False)

    def g(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        step = self.transform if self.parametrization == "reverse" else self.transform.inverse
        return step(x, context)

    def f(self, z: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        step = self.transform if self.parametrization == "forward" else self.transform.inverse
        return step(z, context)

    def log_prob(self, x: Any, context: Any = None) -> Tensor:
        r""":math:`\log p_X(x)`, shaped ``(...)``: -inf at infinity and on or beyond a bound, NaN for NaN."""
        require_aligned(x, "x", context)
        return self.apply_to_rows(self.score_rows, x, "x", self.prepare(context))[0]

    def score_rows(self, x: Tensor, context: Tensor | None) -> tuple[Tensor]:
        # Non-finite rows go through as zeros, so that they spoil no other row's gradient.
        z, log_det = self.g(x.nan_to_num(0, 0, 0), context)
        size = x.detach().abs().amax(-1)
        return (torch.where(size < torch.inf, self.base.log_prob(z) + log_det, -size),)

    def forward(self, x: Any, context: Any = None) -> Tensor:
        """``log_prob``, for tools that call the module itself (DDP, compile, torch.func)."""
        return self.log_prob(x, context)

    def rsample_and_log_prob(self, shape: Shape = (), context: Any = None) -> tuple[Tensor, Tensor]:
        """Draws ``(*shape, *context_batch, d)`` and their log-densities, both with gradients."""
        context = self.prepare(context)
        z = self.draw_base(shape, context)
        x, log_det = self.apply_to_rows(self.f, z, "z", context)
        return x, self.base.log_prob(z) - log_det

    @torch.no_grad()
    def sample(self, shape: Shape = (), context: Any = None) -> Tensor:
        """Draws ``(*shape, *context_batch, d)``, without gradients."""
        context = self.prepare(context)
        return self.apply_to_rows(self.f, self.draw_base(shape, context), "z", context)[0]

    def to_base(self, x: Any, context: Any = None) -> tuple[Tensor, ...]:
        r""":math:`z = g(x)`, shaped ``(..., d)``, and :math:`\log|\det J_g(x)|`, shaped ``(...)``."""
        require_aligned(x, "x", context)
        return self.apply_to_rows(self.g, x, "x", self.prepare(context))

    def to_data(self, z: Any, context: Any = None) -> tuple[Tensor, ...]:
        r""":math:`x = f(z)`, shaped ``(..., d)``, and :math:`\log|\det J_f(z)|`, shaped ``(...)``."""
        return self.apply_to_rows(self.f, z, "z", self.prepare(context))

    def distribution(self, context: Any = None) -> FlowDistribution:
        """This flow as a ``torch.distributions.Distribution``, batched like the context."""
        return FlowDistribution(self, self.check_context(context))

    def layers_from_data(self) -> list[nn.Module]:
        return leaves(self.transform)[:: 1 if self.parametrization == "reverse" else -1]

    def convert(self, values: Any, name: str, width: int | None) -> Tensor:
        require_order(values, name, self.fitted_columns.get(name, []))
        return as_points(values, name, width, self.anchor)

    def check_context(self, context: Any) -> Tensor | None:
        if context is None:
            if self.context_dim:
                raise ValueError(
                    f"This flow is conditional: pass a context of width {self.context_dim}."
                )
            return None
        if self.context_dim == 0:
            raise ValueError("This flow takes no context. Build it with context_dim= to use one.")
        return self.convert(context, "context", self.context_dim)

    def prepare(self, context: Any) -> Tensor | None:
        context = self.check_context(context)
        return context if self.context_scaling is None else self.context_scaling(context)[0]

    def draw_base(self, shape: Shape, context: Tensor | None) -> Tensor:
        sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if not all(hasattr(size, "__index__") and size >= 0 for size in sizes):
            raise ValueError(f"shape must be a whole number or a tuple of them, got {shape!r}.")
        return self.base.sample(sizes if context is None else sizes + context.shape[:-1])

    def apply_to_rows(
        self, function: Callable, points: Any, name: str, context: Tensor | None
    ) -> tuple[Tensor, ...]:
        return in_chunks(function, self.convert(points, name, self.dim), context, self.chunk)

    def extra_repr(self) -> str:
        return f"parametrization={self.parametrization!r}"


def check_layers(transform: nn.Module, dim: int) -> int | None:
    """Checks the widths that layers state, and returns the context's (None if one does not say)."""
    layers = leaves(transform)
    for layer in layers:
        if getattr(layer, "dim", dim) != dim:
            name = type(layer).__name__
            raise ValueError(f"The base has dim {dim}, but the layer {name} has dim {layer.dim}.")
    stated = {getattr(layer, "context_dim", None) for layer in layers}
    widths = {width for width in stated if width}
    if len(widths) > 1:
        raise ValueError(f"The layers disagree on context_dim: {sorted(widths)}.")
    return widths.pop() if widths else (None if None in stated else 0)
