"""The loss on rows of data and context, and what it says of a flow before and after a fit."""

import math
import warnings
from collections.abc import Iterable

import torch
from torch import Tensor

from ..flow import Flow
from .anatomy import is_unscaled
from .gaussian_start import start_from_data

FAR_OFF = 1.0  # nats a row: a gap this large is one of units, not of detail


def split_context(flow: Flow, rows: Tensor) -> tuple[Tensor, Tensor | None]:
    return rows[:, : flow.dim], rows[:, flow.dim :] if rows.shape[1] > flow.dim else None


def mean_loss(flow: Flow, rows: Tensor) -> Tensor:
    return -flow.log_prob(*split_context(flow, rows)).mean()


def rescale_if_better(
    flow: Flow, sample: Tensor, validation: Tensor, before: dict[str, Tensor]
) -> None:
    """New scaling can undo training. But data outside a spline's box would give it no gradient."""
    to_beat = mean_loss(flow, validation) - (0 if is_unscaled(flow) else FAR_OFF)
    start_from_data(flow, *split_context(flow, sample))
    if mean_loss(flow, validation) > to_beat:
        flow.load_state_dict(before)


def require_support(flow: Flow, batches: Iterable[Tensor]) -> None:
    for rows in batches:
        x, context = split_context(flow, rows)
        impossible = x[~flow.log_prob(x, context).isfinite()]
        if len(impossible):
            raise ValueError(
                f"The flow gives some rows of data, such as {impossible[0].tolist()}, a density of "
                "zero before training. Check that they lie within the range of its layers, or "
                "scale the data."
            )


@torch.no_grad()
def warn_if_far_off(flow: Flow, rows: Tensor) -> None:
    variances = rows[:, : flow.dim].double().var(0)
    gap = mean_loss(flow, rows) - 0.5 * (2 * math.pi * math.e * variances).log().sum()
    if gap > FAR_OFF:
        warnings.warn(
            f"The fit is poor: {gap:.3g} nats a row behind a Gaussian for each column. Give the "
            "flow a Standardize layer on its data side, or train for more steps.",
            stacklevel=4,
        )
