"""Checkers of chapter 8: splines."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Cauchy, Normal

from ...transforms.spline import SplineMap, rational_quadratic
from ..checking import Mistake, compare, exercise, numbers, pair, require_attempt

BY_HAND = 1e-3  # answers worked on paper are rounded to three decimals
KNOTS = (
    (-4.0, -2.5, -1.5, 1.5, 4.0),
    (-4.0, -3.5, -0.5, 0.5, 4.0),
    (1.0, 0.4, 2.5, 0.7, 1.0),
)


def in_bin(xi: Any, s: float, d0: float, d1: float) -> tuple[Tensor, Tensor]:
    """The relative height and dv/du, by the library's formula rather than the chapter's."""
    eta, log_slope = rational_quadratic(*(torch.as_tensor(a).double() for a in (xi, s, d0, d1)))
    return eta, log_slope.exp()


@exercise("8.1")
def one_bin(answer: Any) -> None:
    v, slope = numbers(answer, "v", "dv/du")
    eta, expected = in_bin(0.5, 2, 1, 5)
    mistakes = {
        "That is the relative height eta. Scale it by the bin's height, and add v_k.": eta,
        "That is the rise within the bin. Add the left knot's v_k.": 4 * eta,
        "The end slopes are swapped: the numerator has the left one.": 2 + 4 * (1 - eta),
        "That is the straight line between the knots. Use the end slopes too.": 4,
    }
    compare(v, 2 + 4 * eta, mistakes, hint="Find s and xi, then D and eta.", tolerance=BY_HAND)
    mistakes = {
        "That is d eta / d xi. Multiply by the mean slope s to get dv/du.": expected / 2,
        "That is the log-slope. Give the slope itself.": expected.log(),
        "The denominator of the slope is D squared, not D.": expected * 2.5,
    }
    compare(slope, expected, mistakes, hint="v is right; the slope is not.", tolerance=BY_HAND)


@exercise("8.2")
def and_back(answer: Any) -> None:
    grid = torch.linspace(0, 1, 2001)
    xi = np.interp(0.5, in_bin(grid, 2, 1, 5)[0].numpy(), grid.numpy()).item()
    odds, swapped = xi / (1 - xi), in_bin(0.5, 1 / 2, 1, 1 / 5)[0]
    mistakes = {
        "That is the relative position xi. Scale it by the bin's width, and add u_k.": xi,
        "You used the odds r as the position. Convert them: xi = r / (1 + r).": 1 + 2 * odds,
        "That is the other root, which lies outside the bin.": 1 - 2 * xi,
        "Check the sign of beta = (1 - eta) * left slope - eta * right slope.": 3 - 2 * xi,
        "That is the short cut's answer, which is not the inverse.": 1 + 2 * swapped,
    }
    hint = "Find eta, beta and the discriminant, then xi."
    compare(answer, 1 + 2 * xi, mistakes, hint=hint, tolerance=BY_HAND)


@exercise("8.3")
def to_params(answer: Callable[..., Any]) -> None:
    us, vs, slopes = torch.tensor(KNOTS)
    result = answer(us.clone(), vs.clone(), slopes.clone())
    require_attempt(result)
    if result is None:
        raise Mistake("The result is None. Is a `return` missing?")
    spline = SplineMap(bins=len(us) - 1)
    try:
        params = torch.as_tensor(result, dtype=us.dtype)
    except (TypeError, ValueError):
        raise Mistake("Return one tensor: join the three parts with torch.cat.") from None
    if params.shape == (spline.n_params + 2,):
        raise Mistake("Two parameters too many. The outer slopes are fixed at 1: leave them out.")
    if params.shape != (spline.n_params,):
        raise Mistake("Return M widths, M heights and M - 1 slopes, in one flat tensor.")

    # Judged by the curve, since many sets of parameters give the same one.
    def at_knots(p: Tensor) -> tuple[Tensor, Tensor]:
        return spline(us, p[:, None].expand(-1, len(us)))

    sizes = torch.cat([us.diff(), vs.diff(), slopes[1:-1]])
    swapped = torch.cat([vs.diff(), us.diff(), slopes[1:-1]])
    mistakes = {
        "Those are natural logarithms. nflib's are to base 2.": at_knots(sizes.log()),
        "Those are the sizes themselves. Take their base-2 logarithms.": at_knots(sizes),
        "The widths come first, and then the heights.": at_knots(swapped.log2()),
    }
    hint = "A width is the difference of two neighbouring knots."
    compare(at_knots(params), (vs, slopes.log()), mistakes, what="The spline", hint=hint)


@exercise("8.4")
def linear_inverse(answer: Callable[..., Any]) -> None:
    us, vs, _ = torch.tensor(KNOTS, dtype=torch.float64)
    v = torch.tensor([-5.0, -3.8, -3.0, -2.0, -1.0, 0.2, 1.0, 3.0, 6.0], dtype=torch.float64)
    inside = v.abs() < vs[-1]

    def interpolate(points: Tensor, given: Tensor, wanted: Tensor) -> Tensor:
        return torch.tensor(np.interp(points.numpy(), given.numpy(), wanted.numpy()))

    u, log_slope = pair(answer(v.clone(), us.clone(), vs.clone()), "u, log_slope")
    for got, what in ((u, "u"), (log_slope, "The log-slope")):
        if not hasattr(got, "shape") or tuple(got.shape) != v.shape:
            raise Mistake(f"{what} should be a tensor with the shape of v.")
    u, log_slope = torch.as_tensor(u), torch.as_tensor(log_slope)

    x, step = v[inside], 1e-6
    expected, k = interpolate(x, vs, us), torch.searchsorted(us, x) - 1
    misplaced = us[k] + (x - vs[k]) * (us.diff() / vs.diff())[k]
    mistakes = {
        "That is the forward map. Go from the vs to the us.": interpolate(x, us, vs),
        "You looked for the bin among the us. Search the vs.": misplaced,
    }
    compare(u[inside], expected, mistakes, hint="Inside the box, u is wrong.")
    slope = (interpolate(x + step, vs, us) - expected) / step
    mistakes = {
        "The log-slope has the wrong sign: that one belongs to the forward map.": -slope.log(),
        "That is the slope itself. Take its logarithm.": slope,
    }
    compare(log_slope[inside], slope.log(), mistakes, hint="u is right; the log-slope is not.")
    if not torch.allclose(u[~inside].double(), v[~inside]):
        raise Mistake("Outside the box the map is the identity: return v there.")
    if not (log_slope[~inside].abs() < 1e-6).all():
        raise Mistake("Outside the box the slope is 1, so the log-slope must be 0.")


@exercise("8.5")
def cubic(answer: Any) -> None:
    limit, slope = numbers(answer, "the cubic's limit", "the rational quadratic's slope")

    def cubic_mid_slope(delta: float) -> float:
        # Rows: the values and the slopes at 0 and 1, from the coefficients of 1, xi, xi^2 and xi^3.
        conditions = [[1, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 0], [0, 1, 2, 3]]
        return float(np.linalg.solve(conditions, [0, 1, delta, delta]) @ [0, 1, 1, 0.75])

    # The slope in the middle is linear in delta, so two values locate its zero.
    expected = cubic_mid_slope(0) / (cubic_mid_slope(0) - cubic_mid_slope(1))
    mistakes: dict[str, Any] = {
        "At delta = 1 the cubic is a straight line. When does its slope reach zero?": 1
    }
    hint = "The cubic's slope is least in the middle of the bin."
    compare(limit, expected, mistakes, hint=hint, tolerance=BY_HAND)
    eta, middle = in_bin(0.5, 1, 9, 9)
    mistakes = {
        "That is the cubic's slope. Give the rational quadratic's.": cubic_mid_slope(9),
        "That is the height in the middle. Give the slope.": eta,
        "The denominator of the slope is D squared, not D.": middle * 5,
    }
    compare(slope, middle, mistakes, hint="The limit is right. Find D next.", tolerance=BY_HAND)


@exercise("8.6")
def far_out(answer: Any) -> None:
    parts = numbers(answer, "log p_X(20) with the normal base", "with the t base")
    for got, family, name in zip(parts, (Normal, Cauchy), ("normal", "t"), strict=True):
        expected, at_edge = family(10.0, 2.0).log_prob(torch.tensor([20.0, 18.0]))
        mistakes = {
            f"With the {name} base, the scaling's log-det is missing.": expected + math.log(2),
            f"With the {name} base, the log-det has the wrong sign.": expected + math.log(4),
            f"With the {name} base, you stopped z at the box's edge. It passes through.": at_edge,
        }
        hint = f"Check the {name} base. What do the splines do to (20 - 10) / 2?"
        compare(got, expected, mistakes, hint=hint, tolerance=BY_HAND)
