"""Figures for chapter 10: Bayesian inference."""

from collections.abc import Callable, Mapping, Sequence

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor
from torch.distributions import MultivariateNormal

from ...flow import Flow
from ..plots import Box, density_map, frame, grid_points, panels, scatter
from ..style import DATA, MODEL, OTHER, TRUTH, WRONG


def funnels(draws: Mapping[str, Tensor], log_tau: Tensor, mass: Tensor) -> Figure:
    figure, axes = panels(len(draws), 2, height=2.4, sharey="row", height_ratios=[3, 2])
    colours = [DATA, WRONG, OTHER, MODEL]
    for (top, bottom), (name, x), colour in zip(axes.T, draws.items(), colours, strict=True):
        points = torch.stack([x[:, 2] - x[:, 0], x[:, 1].log()], -1)
        labels = (r"$\eta_1 - \mu$", r"$\log\tau$")
        scatter(top, points[:3000], (-24, 34, -4, 3.8), title=name, labels=labels, colour=colour)
        # Edges between the grid's values, so that every bar holds equally many of them.
        edges = (log_tau[::20] + (log_tau[1] - log_tau[0]) / 2).tolist()
        bottom.hist(points[:, 1].numpy(), edges, density=True, color=colour, alpha=0.7)
        bottom.plot(log_tau, mass / (log_tau[1] - log_tau[0]), color=TRUTH, ls="--", lw=1.2)
        bottom.set(xlim=(-4, 3.8), xlabel=r"$\log\tau$", ylabel="density")
    axes[1, 0].legend(axes[1, 0].lines, ["quadrature"], loc="upper left")
    for ax in axes[:, 1:].flat:
        ax.set_ylabel("")
    return figure


def running_evidence(k: float, log_weights: Tensor) -> Figure:
    figure, (left, right) = panels(2, height=2.9)
    x, m = torch.linspace(0, 5, 200), 1 - k
    left.plot(x, (-x).exp(), color=TRUTH, ls="--", label="target $p$")
    left.plot(x, (-x / m).exp() / m, color=MODEL, label=f"$q$, with mean {m:.1f}")
    frame(left, (0, 5, 0, 2), f"$k = {k:g}$", ("$x$", "density"))
    left.legend()
    n = torch.arange(1, log_weights.shape[1] + 1)
    right.semilogx(n, (log_weights.exp().cumsum(1) / n).T, color=MODEL, lw=0.9)
    right.axhline(1, color=TRUTH, ls="--", lw=1.5)
    frame(right, (10, len(n), 0, 2), "Running mean of the weights", ("draws, $n$", r"$\hat Z$"))
    return figure


def needle(posterior: MultivariateNormal, full_rank: Tensor, recipe: Tensor) -> Figure:
    figure, (far, near) = panels(2, height=3.1)
    labels = ("intercept $x_1$ (g)", "slope $x_2$ (g / mm)")
    angle = torch.linspace(0, 2 * torch.pi, 200)
    outline = (
        posterior.mean + 3 * torch.stack([angle.cos(), angle.sin()], -1) @ posterior.scale_tril.T
    )
    far.plot(*outline.T, color=TRUTH, lw=0.8, label="exact, to 3 s.d.")
    box: Box = (-7200, 600, -4, 58)
    scatter(
        far,
        full_rank,
        box,
        title="From the origin",
        labels=labels,
        colour=OTHER,
        size=14,
        label="full-rank",
    )
    near.plot(*outline.T, color=TRUTH, lw=0.8)
    box = (-6800, -4750, 44.6, 54.7)
    scatter(
        near, recipe, box, title="Close up", labels=labels, colour=MODEL, size=8, label="recipe"
    )
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def search_success(distances: Sequence[float], found: Mapping[float, Sequence[float]]) -> Figure:
    figure, ax = panels(height=2.8)
    for (width, shares), colour, marks in zip(
        found.items(), [MODEL, WRONG], ["o-", "s--"], strict=True
    ):
        ax.semilogx(distances, shares, marks, color=colour, label=f"width {width:g}")
    ax.set_xticks(distances, [f"{distance:g}" for distance in distances])
    ax.minorticks_off()
    ax.set(
        xlabel="distance of the main mode (logarithmic)", ylabel="share of searches that find it"
    )
    ax.set_ylim(-0.05, 1.05)
    ax.legend(title="main mode")
    return figure


def located(
    log_posterior: Callable[[Tensor, Tensor], Tensor],
    flow: Flow,
    reading: Tensor,
    sensors: Tensor,
    source: Tensor,
) -> Figure:
    figure, (left, right) = panels(2, height=3.6, sharey=True, layout="compressed")
    box, n = (-3.2, 3.2, -3.2, 3.2), 100
    # One scale of shades, so that the panels can be compared.
    peak = log_posterior(grid_points(box, n).flatten(0, 1), reading).max().exp().item()
    density_map(left, lambda x: log_posterior(x, reading), box, title="Exact", n=n, vmax=peak)
    density_map(right, lambda x: flow.log_prob(x, reading), box, title="Flow", n=n, vmax=peak)
    for ax in (left, right):
        for (across, up), radius in zip(sensors.tolist(), reading.tolist(), strict=True):
            ax.add_patch(Circle((across, up), radius, fill=False, color=DATA, ls=":", lw=0.8))
        ax.plot(*sensors.T, "^", color=TRUTH, label="sensors")
        ax.plot(*source, "*", color="white", mec=TRUTH, ms=10, label="source")
        ax.label_outer()
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
