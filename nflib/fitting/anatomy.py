"""Finds the layers on a flow's data side, which the fits set directly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..flow import Flow
from ..transforms.bounds import Bounds
from ..transforms.compose import Stack
from ..transforms.whiten import Standardize, Whiten


class DataSide(NamedTuple):
    """A recipe has both scalings, and a flow built by hand may have neither."""

    bounds: Bounds | Stack  # without bounds, the empty stack: the identity
    standardize: Standardize | None
    whiten: Whiten | None

    def limits(self, like: Tensor) -> Tensor:
        """The (2, d) lower and upper bounds."""
        if isinstance(self.bounds, Bounds):
            return self.bounds.limits.to(like)
        return like.new_tensor([[-torch.inf], [torch.inf]]).expand(2, like.shape[-1])


def data_side(flow: Flow) -> DataSide:
    layers = flow.layers_from_data()

    def take(kind: type) -> Any:
        return layers.pop(0) if layers and isinstance(layers[0], kind) else None

    return DataSide(take(Bounds) or Stack(), take(Standardize), take(Whiten))


def is_unscaled(flow: Flow) -> bool:
    """Whether none of its scaling layers has been set, by a fit or by the user."""
    _, standardize, whiten = data_side(flow)
    changes = [] if whiten is None else [whiten.mean, whiten.cholesky.diag() - 1]
    for layer in (standardize, flow.context_scaling):
        changes += [layer.centre, layer.scale - 1] if isinstance(layer, Standardize) else []
    return not any(change.any() for change in changes)


def is_new_recipe(flow: Flow) -> bool:
    """Whether it is unscaled and also untrained: bounds aside, it still has its base's density."""
    if data_side(flow).whiten is None or not is_unscaled(flow):
        return False
    with torch.no_grad():
        z = torch.linspace(-2, 2, 5 * flow.dim).reshape(-1, 5).T.to(flow.anchor)
        x, log_det = data_side(flow).bounds(z)
        context = z.new_ones(flow.context_dim) if flow.context_dim else None
        change = flow.log_prob(x, context) + log_det - flow.base.log_prob(z)
    return bool(change.abs().max() < 1e-3)


def snapshot(flow: Flow) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in flow.state_dict().items()}


@contextmanager
def restored_on_error(flow: Flow) -> Iterator[dict[str, Tensor]]:
    """Bad input leaves the flow as it was. Yields that earlier state."""
    state = snapshot(flow)
    try:
        yield state
    except BaseException:
        flow.load_state_dict(state)
        raise
