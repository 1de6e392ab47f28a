"""Hooks that keep a flow whole on its way through a ``state_dict``."""

from typing import Any

import torch
from torch import nn

from .inputs import LEAST_SPREAD
from .transforms.whiten import Standardize, Whiten

State = dict[str, Any]


def save_columns(flow: Any, state: State, prefix: str, metadata: State) -> None:
    """Names go in the state_dict's metadata, which torch.save keeps, so its values stay tensors."""
    metadata["fitted_columns"] = dict(flow.fitted_columns)


def load_columns(flow: Any, state: State, prefix: str, metadata: State, *_: Any) -> None:
    flow.fitted_columns = dict(metadata.get("fitted_columns", flow.fitted_columns))


def refuse_rounding(flow: nn.Module, state: State, prefix: str, metadata: State, *_: Any) -> None:
    """torch casts what it loads without a word, which ruins a narrow density far from zero."""
    if metadata.get("assign_to_params_buffers"):  # assign=True casts nothing
        return
    for path, layer in flow.named_modules(prefix=prefix.removesuffix(".")):
        if not isinstance(layer, Standardize | Whiten):
            continue
        names = ("centre", "scale") if isinstance(layer, Standardize) else ("mean", "cholesky")
        centre, scale = (state.get(f"{path}.{name}") for name in names)
        dtype = layer.get_buffer(names[0]).dtype
        if centre is None or scale is None or centre.dtype.itemsize <= dtype.itemsize:
            continue
        spread = scale.diagonal() if scale.ndim == 2 else scale
        if (spread < LEAST_SPREAD * torch.finfo(dtype).eps * centre.abs()).any():
            raise ValueError(
                f"The saved flow is {centre.dtype}, and too narrow around {centre.tolist()} for "
                f"{dtype} to hold. Call flow.double() before loading it."
            )
