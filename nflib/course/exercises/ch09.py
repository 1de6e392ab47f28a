"""Checkers of chapter 9: your own data."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal, Uniform

from ...transforms.whiten import STRAIGHT, Standardize
from ..checking import Mistake, compare, exercise, numbers, require_attempt

BY_HAND = 1e-3  # answers worked on paper are rounded to three decimals


@exercise("9.1")
def probability_of_a_day(answer: Any) -> None:
    wet, dry = numbers(answer, "wet", "dry")
    h = torch.tensor([0.3, 0.5, 0.5, 0.1])
    log_volume = Uniform(-h / 2, h / 2).entropy().sum()
    expected = -7.7 + log_volume
    mistakes: dict[str, Any] = {
        "That is the log-density. A probability needs the cell's volume too.": -7.7,
        "Multiply the density by the volume. You divided.": -7.7 - log_volume,
        "The cell's volume is the product of the steps, not their sum.": -7.7 + h.sum().log(),
        "A cell reaches h / 2 to either side, so its width is h.": expected - 4 * math.log(2),
    }
    hint = "For the wet day, start from the volume of its cell."
    compare(wet, expected, mistakes, hint=hint, tolerance=BY_HAND)
    mistakes = {
        "The dry day's cell is cut off at the bound.": expected,
        "The dry day's cell is the smaller one.": expected + math.log(2),
    }
    hint = "The wet day is right. Which amounts of rain are recorded as zero?"
    compare(dry, expected - math.log(2), mistakes, hint=hint, tolerance=BY_HAND)


@exercise("9.2")
def why_pair(answer: Any) -> None:
    paired, independent = numbers(answer, "paired", "independent")

    def deviation(correlation: float) -> Tensor:
        contrast = torch.tensor([1.0, -1.0])
        covariance = 4 * torch.tensor([[1.0, correlation], [correlation, 1.0]])
        return (contrast @ covariance @ contrast).sqrt()

    mistakes: dict[str, Any] = {
        "That is the standard deviation of one difference. Divide by sqrt(n).": deviation(0.98),
        "Divide the standard deviation by sqrt(n), not by n.": deviation(0.98) / 400,
        "The paired error must use the covariance of the two scores.": deviation(0) / 20,
        "For a difference, the covariance is subtracted.": deviation(-0.98) / 20,
    }
    hint = "Start from Var(A - B)."
    compare(paired, deviation(0.98) / 20, mistakes, hint=hint, tolerance=BY_HAND)
    mistakes = {
        "That is the error of one model's mean. Both means are uncertain.": 2 / 20,
        "Independent errors add as variances, not as standard deviations.": 4 / 20,
    }
    hint = "The paired error is right. On independent rows the covariance is zero."
    compare(independent, deviation(0) / 20, mistakes, hint=hint, tolerance=BY_HAND)


@exercise("9.3")
def spread_column(answer: Callable[..., Any]) -> None:
    h, low, n = 0.5, 1.0, 4000
    x = torch.tensor([low, 3.0], dtype=torch.float64).repeat_interleave(n)
    result = answer(x.clone(), h, low)
    require_attempt(result)
    if getattr(result, "shape", None) != x.shape:
        raise Mistake("Return a tensor with the shape of x.")
    on_bound, inside = ((torch.as_tensor(result) - x) / h).reshape(2, n)

    def uniform(offsets: Tensor, start: float, stop: float) -> bool:
        gap = offsets.sort().values - torch.linspace(start, stop, n)
        return bool(gap.abs().max() < 0.05 * (stop - start))

    if inside.std() < 1e-9:
        raise Mistake("Tied rows are still tied. Each row needs a random number of its own.")
    if uniform(inside, 0, 1):
        raise Mistake("Your cell starts at x. Rounding to the nearest value centres it on x.")
    if uniform(inside, -1, 1):
        raise Mistake("Your cell is twice too wide. It reaches h / 2 to either side.")
    if not uniform(inside, -0.5, 0.5):
        raise Mistake("Away from the bound, the draws should be uniform within h / 2 of x.")
    if on_bound.min() < 0:
        raise Mistake("Some draws are below `low`. Cut the cell off at the bound.")
    if (on_bound < 1e-4).double().mean() > 0.1:
        raise Mistake(
            "Clamping after the draw piles rows on the bound. Clamp the cell's end first."
        )
    if not uniform(on_bound, 0, 0.5):
        raise Mistake("On the bound, the draws should be uniform from low to low + h / 2.")


@exercise("9.4")
def overconfident(answer: Any) -> None:
    def coverage(deviation: float, upper: float = 0.95) -> Tensor:
        ends = Normal(0, deviation).icdf(torch.tensor([1 - upper, upper]))
        return Normal(0, 1).cdf(ends).diff()[0]

    mistakes = {
        "That is the coverage of a forecast twice too wide. This one is too narrow.": coverage(2),
        "You halved the variance. Halve the standard deviation.": coverage(math.sqrt(0.5)),
        "A central 90% interval leaves 5% in each tail, not 10%.": coverage(0.5, 0.9),
        "That counts misses on one side only.": (1 + coverage(0.5)) / 2,
        "Half the width is not half the probability: the density is not flat.": 0.45,
    }
    hint = "Express the interval's ends in true standard deviations, and give a probability."
    compare(answer, coverage(0.5), mistakes, hint=hint, tolerance=2 * BY_HAND)


@exercise("9.6")
def floods(answer: Any) -> None:
    straight, bent = numbers(answer, "x without a bend", "x with it")

    def undo(bend: float, scale: float = 2) -> Tensor:
        layer = Standardize(1).double()
        layer.scale.fill_(scale)
        layer.bend.fill_(bend)
        return layer.inverse(torch.tensor([4.0]).double())[0][0].exp()

    three_figures = 5e-3
    for got, bend, case in ((straight, STRAIGHT, "Without a bend"), (bent, 0.25, "With the bend")):
        mistakes = {
            f"{case}, that is u = log x. Undo the logarithm too.": undo(bend).log(),
            f"{case}, the scale s = 2 is missing.": undo(bend, scale=1),
            f"{case}, you applied asinh. Going from v to x needs its inverse, sinh.": math.exp(
                2 * math.asinh(4 * bend) / bend
            ),
        }
        hint = f"{case}, solve for t, then u, then x."
        compare(got, undo(bend), mistakes, hint=hint, tolerance=three_figures)
