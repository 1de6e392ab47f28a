"""Figures of chapter 4."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor, nn
from torch.distributions import Distribution

from ...bases import StandardNormal
from ...flow import Flow
from ..plots import density_map, panels, scatter
from ..style import DATA, MODEL, OTHER, TRUTH, WRONG, Z

BILL_BOX = (29.0, 62.0, 12.0, 23.0)
BILL_LABELS = ("bill length (mm)", "bill depth (mm)")
SPECIES_COLOURS = ("#D55E00", "#56B4E9", "#332288")  # none has a meaning elsewhere in the book


def bills(rows: Tensor) -> Figure:
    figure, ax = panels()
    scatter(ax, rows, BILL_BOX, labels=BILL_LABELS, size=12)
    return figure


@torch.no_grad()
def two_terms(scale_by: Callable[[float], nn.Module], x: Tensor, s: float) -> Figure:
    """The data under the map ``scale_by(s)``, and the terms of the objective against s."""
    base = StandardNormal(1)

    def terms(scale: float) -> list[float]:
        z, log_det = scale_by(scale)(x)
        parts = [base.log_prob(z).mean().item(), log_det.mean().item()]
        return [*parts, sum(parts)]

    figure, (left, right) = panels(2)
    line = torch.linspace(-5, 5, 200)
    z = scale_by(s)(x)[0][:, 0]
    left.hist(z, torch.linspace(-5, 5, 41), density=True, color=DATA, alpha=0.4, label="$g$(data)")
    left.plot(line, base.log_prob(line[:, None]).exp(), color=Z, label="base $p_Z$")
    left.set(xlabel="$z$", ylabel="density", xlim=(-5, 5), ylim=(0, 2.1))
    left.legend(loc="upper right")

    scales = torch.linspace(0.2, 4.1, 40).tolist()
    curves = torch.tensor([terms(scale) for scale in scales]).T
    styles = [("base term", Z), ("log-det term", OTHER), (r"their sum, $\ell$", MODEL)]
    for curve, here, (label, colour) in zip(curves, terms(s), styles, strict=True):
        right.plot(scales, curve, color=colour, label=label)
        right.plot(s, here, "o", color=colour)
    right.vlines(s, -3.4, max(terms(s)), color=DATA, linewidth=0.7)
    best = 1 / x.std(correction=0).item()
    peak = (best, terms(best)[2])
    arrow = {"arrowstyle": "->", "color": DATA}
    right.annotate("peak", peak, (best + 0.35, peak[1] + 0.65), arrowprops=arrow)
    right.set(xlabel="scale $s$", ylabel="nats per row", ylim=(-3.4, 2.8))
    right.legend(loc="upper left")
    return figure


@torch.no_grad()
def map_and_density(flow: Flow, x: Tensor, truth: Distribution) -> Figure:
    figure, (left, right) = panels(2)
    line = torch.linspace(-4.5, 4.5, 400)
    left.plot(line, flow.to_base(line[:, None])[0], color=OTHER)
    left.plot(x[:200, 0], torch.full((200,), -3.8), "|", color=DATA, alpha=0.3)
    left.set(xlabel="$x$", ylabel="$z = g(x)$", title="The map", ylim=(-4, 4))
    bins = torch.linspace(-4.5, 4.5, 46)
    right.hist(x[:, 0], bins, density=True, color=DATA, alpha=0.25, label="data")
    right.plot(line, flow.log_prob(line[:, None]).exp(), color=MODEL, label="flow")
    right.plot(line, truth.log_prob(line).exp(), "--", color=TRUTH, linewidth=1.2, label="truth")
    right.set(xlabel="$x$", ylabel="density", title="Its density", ylim=(0, 0.62))
    right.legend(loc="upper right")
    return figure


@torch.no_grad()
def learning(
    snapshots: Mapping[int, nn.Module], step: int, x: Tensor, truth: Distribution
) -> Figure:
    """The map and density at one step of training, with the starting map for comparison."""
    figure = map_and_density(Flow(StandardNormal(1), snapshots[step], "reverse"), x, truth)
    left, line = figure.axes[0], torch.linspace(-4.5, 4.5, 100)
    left.plot(line, snapshots[0](line[:, None])[0], ":", color=DATA, linewidth=1, label="step 0")
    left.legend(loc="upper left")
    return figure


@torch.no_grad()
def two_divergences(line: Tensor, log_data: Tensor, log_model: Tensor) -> Figure:
    figure, axes = panels(2, sharey=True)
    data, model = r"p_{\mathrm{data}}", "p_X"
    orders = [(log_data, log_model, data, model), (log_model, log_data, model, data)]
    for ax, (log_p, log_q, p, q) in zip(axes, orders, strict=True):
        integrand = log_p.exp() * (log_p - log_q)
        area = torch.trapezoid(integrand, line)
        ax.fill_between(line, integrand, color=WRONG, alpha=0.5, linewidth=0, label="integrand")
        ax.plot(line, log_data.exp(), "--", color=TRUTH, linewidth=1.2, label=f"${data}$")
        ax.plot(line, log_model.exp(), color=MODEL, label=f"${model}$")
        ax.set(xlabel="$x$", xlim=(-9, 8), title=rf"$\mathrm{{KL}}({p} \,\|\, {q})$ = {area:.2f}")
    axes[0].set_ylabel("density, or nats per unit of $x$")
    axes[0].legend(loc="upper right")
    return figure


def fits(models: Mapping[str, tuple[Any, Tensor]]) -> Figure:
    """Each model's density under the rows that it was fitted to."""
    figure, axes = panels(len(models), height=2.8, sharey=True)
    for ax, (name, (model, rows)) in zip(axes, models.items(), strict=True):
        # One colour scale, so that equal shades are equal densities.
        density_map(ax, model.log_prob, BILL_BOX, labels=BILL_LABELS, n=200, vmax=0.035)
        scatter(ax, rows, BILL_BOX, title=name, labels=BILL_LABELS, colour=TRUTH)
        if len(rows) < 50:  # black dots would vanish in the dark spots that form under them
            ax.scatter(*rows.T, s=16, c="white", edgecolors=TRUTH, linewidths=0.8)
        ax.label_outer()
    return figure


def normalized(x: Tensor, z: Tensor, species: pd.Series) -> Figure:
    figure, (left, right) = panels(2, height=3.6)
    for name, colour, marker in zip(species.unique(), SPECIES_COLOURS, "o^s", strict=True):
        rows = torch.tensor((species == name).to_numpy())
        style: dict[str, Any] = {"colour": colour, "marker": marker, "size": 12, "label": name}
        scatter(left, x[rows], BILL_BOX, title="The data, $x$", labels=BILL_LABELS, **style)
        scatter(right, z[rows], title="Their images, $z = g(x)$", labels="z", **style)
    # A standard normal in the plane has mass exp(-r^2 / 2) beyond the radius r.
    for share in (0.5, 0.95):
        right.add_patch(Circle((0, 0), math.sqrt(-2 * math.log(1 - share)), fill=False, color=Z))
    keys = left.get_legend_handles_labels()
    figure.legend(*keys, loc="outside lower center", ncols=3, markerscale=1.6)
    return figure


def real_and_drawn(real: Tensor, drawn: Tensor) -> Figure:
    figure, (left, right) = panels(2, sharey=True)
    scatter(left, real, BILL_BOX, title="Measured", labels=BILL_LABELS, size=10)
    scatter(
        right,
        drawn,
        BILL_BOX,
        title="Drawn from the flow",
        labels=BILL_LABELS,
        colour=MODEL,
        size=10,
    )
    right.label_outer()
    return figure
