"""Figures of chapter 9: your own data. They must draw whatever table the reader brings."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ...fitting.history import History
from ..plots import panels
from ..style import DATA, MODEL, TRUTH, WRONG, Z

PANELS_A_ROW = 4
RANK_BINS = 10


def column_panels(
    names: Sequence[str], ylabel: str, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """A labelled panel for each column."""
    across = min(len(names), PANELS_A_ROW)
    figure, grid = panels(
        across, math.ceil(len(names) / across), height=2.5, squeeze=False, sharey=sharey
    )
    for ax in grid[:, 0]:
        ax.set_ylabel(ylabel)
    axes = list(grid.flat)
    for ax, name in zip(axes, names, strict=False):
        ax.set_xlabel(name, parse_math=False)
    for ax in axes[len(names) :]:
        ax.remove()
    return figure, axes[: len(names)]


def legend_above(figure: Figure) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels))


def overview(frame: pd.DataFrame) -> Figure:
    figure, axes = column_panels(list(frame), "rows")
    for ax, name in zip(axes, frame, strict=True):
        ax.hist(frame[name], bins=15, color=DATA, alpha=0.4)
    return figure


def stage(rows: Tensor, names: Sequence[str], title: str) -> Figure:
    """The first two columns, part of the way from the data to the base."""
    figure, ax = panels(height=3.4)
    colour = Z if "splines" in title else DATA
    ax.scatter(*rows[:, :2].T.numpy(), s=6, color=colour, alpha=0.6, linewidths=0)
    ax.set_title(title)
    ax.set_xlabel(f"coordinate 1 (from {names[0]})", parse_math=False)
    ax.set_ylabel(f"coordinate 2 (from {names[1]})", parse_math=False)
    return figure


def losses(history: History) -> Figure:
    figure, ax = panels()
    history.plot(ax)
    next(line for line in ax.lines if line.get_label() == "validation").set_color(MODEL)
    ax.legend()
    return figure


def leads(contests: Mapping[str, pd.DataFrame]) -> Figure:
    """The flow's lead over each other model, with two standard errors either side."""
    figure, axes = panels(len(contests), height=2.7, sharex=True, sharey=True)
    names = list(next(iter(contests.values())).index.drop("default flow"))
    for ax, (title, table) in zip(axes, contests.items(), strict=True):
        table = table.reindex(names)
        lead, error = table["lead"], 2 * table["s.e."]
        ax.errorbar(lead, range(len(names)), xerr=error, fmt="o", color=MODEL, capsize=3)
        for k in np.flatnonzero(lead.isna()).tolist():
            ax.text(0.5, k, "not run", ha="center", va="center", transform=ax.get_yaxis_transform())
        ax.axvline(0, color=TRUTH, linewidth=1, linestyle="--")
        ax.set(title=f"trained on {title}", xlabel="the default flow's lead (nats a row)")
    axes[0].set_yticks(range(len(names)), names)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    return figure


def marginals(
    rows: Tensor,
    draws: Tensor,
    names: Sequence[str],
    whole: Tensor | None = None,
    label: str = "test rows",
) -> Figure:
    """Each column's rows and draws. The ``whole`` table fixes the axes of a slider's frames."""
    figure, axes = column_panels(names, "share in the bin")
    for j, ax in enumerate(axes):
        span = (rows if whole is None else whole)[:, j].numpy()
        # On a linear axis, a positive column with a long tail would fill a single bin.
        if span.min() > 0 and span.max() > 30 * np.median(span):
            ax.set_xscale("log")
            edges = np.geomspace(np.quantile(span, 0.005), 2 * span.max(), 21)
        else:
            edges = np.histogram_bin_edges(span, 20)
        seen, drawn = (np.histogram(x[:, j].numpy(), edges)[0] / len(x) for x in (rows, draws))
        ax.stairs(seen, edges, fill=True, color=DATA, alpha=0.4, label=label)
        ax.stairs(drawn, edges, color=MODEL, linewidth=2, label="the flow's draws")
        if whole is not None:
            ax.set_ylim(0, max(0.4, 1.05 * seen.max(), 1.05 * drawn.max()))
    legend_above(figure)
    return figure


def rank_histograms(ranks: Mapping[str, Tensor], names: Sequence[str]) -> Figure:
    """Two forecasts' ranks, over the band of two standard errors around a flat histogram."""
    figure, axes = column_panels([f"rank of {name}" for name in names], "density", sharey=True)
    for j, ax in enumerate(axes):
        for (name, rank), colour, style in zip(
            ranks.items(), (MODEL, WRONG), ("-", "--"), strict=True
        ):
            heights, edges = np.histogram(rank[:, j].numpy(), RANK_BINS, (0, 1), density=True)
            ax.stairs(heights, edges, color=colour, linewidth=2, linestyle=style, label=name)
        error = math.sqrt((RANK_BINS - 1) / len(rank))
        ax.axhspan(1 - 2 * error, 1 + 2 * error, color="0.9", zorder=0, label="calibrated")
    axes[0].set_ylim(0, max(2, axes[0].get_ylim()[1]))
    legend_above(figure)
    return figure
