"""Checkers for chapter 2, Jacobians and volume."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.autograd.functional import jacobian
from torch.distributions import Gamma, MultivariateNormal, Normal

from ..checking import Mistake, compare, exercise, pair, require_contract

NEGATIVE = "A volume factor is never negative: take the absolute value of the determinant."
DIAGONAL = "That uses the diagonal alone, but this Jacobian is not triangular."


@exercise("2.1")
def parallelogram(answer: float) -> None:
    matrix = torch.tensor([[1.0, 3.0], [2.0, 2.0]])
    area = torch.linalg.svdvals(matrix).prod()
    mistakes = {
        "That is the area. The same probability is spread over it, so divide by it.": area,
        NEGATIVE: -1 / area,
        "That is the determinant. Divide the base density by its absolute value.": -area,
        DIAGONAL: 1 / matrix.diagonal().prod(),
        "That is the base density. The map changes the area, and so the density.": 1.0,
    }
    compare(answer, 1 / area, mistakes, hint="What is the area of the image of the square?")


@exercise("2.2")
def matching_points(answer: float) -> None:
    def f(z: Tensor) -> Tensor:
        return torch.stack([z[0] * z[1], z[0] / z[1]])

    def g(x: Tensor) -> Tensor:
        return f(x).sqrt()

    x = torch.tensor([20.0, 5.0])
    expected, at_x = jacobian(g, x).det().abs(), jacobian(f, x).det().abs()
    mistakes = {
        "That is |det J_f(z)|. The factor of g is its reciprocal.": 1 / expected,
        "You took J_f at x. It belongs at the matching point z = g(x).": 1 / at_x,
        "That is |det J_f| at x. Take it at z = g(x), and then take the reciprocal.": at_x,
        NEGATIVE: -expected,
        DIAGONAL: 1 / jacobian(f, g(x)).diagonal().prod().abs(),
    }
    compare(answer, expected, mistakes, hint="First find the z that f sends to (20, 5).")


@exercise("2.3")
def gaussian(answer: Callable) -> None:
    lower = torch.tensor([[2.0, 0.0, 0.0], [-1.0, 0.8, 0.0], [0.5, 1.5, 3.0]])
    mean, x = torch.tensor([1.0, -2.0, 0.5]), 2 * torch.randn(6, 3)

    def normal(factor: Tensor) -> Tensor:
        return MultivariateNormal(mean, factor @ factor.T).log_prob(x)

    expected, log_det = normal(lower), lower.logdet()
    constant = 0.5 * math.log(2 * math.pi)
    mistakes = {
        "The log-det has the wrong sign: L belongs to f, so subtract it.": expected + 2 * log_det,
        "The log-det is missing.": expected + log_det,
        "The 1/2 goes with log det Sigma. Take log det L whole.": expected + log_det / 2,
        "L is transposed. With points as rows, z L^T = x - mean.": normal(lower.T),
        "You multiplied by L. Going from x to z means solving with it.": (
            normal(lower.inverse()) - 2 * log_det
        ),
        "The base's constant, -(d/2) log(2 pi), is missing.": expected + 3 * constant,
        "The base's constant counts once for each of the d coordinates.": expected + 2 * constant,
    }
    hint = "Solve L z = x - mean, then use the form with f."
    compare(answer(x, mean, lower), expected, mistakes, hint=hint)


@exercise("2.4")
def increasing(layer: nn.Module) -> None:
    if not isinstance(layer, nn.Module):
        raise Mistake("Pass an instance of your layer: Increasing(), with the brackets.")
    u = torch.randn(5, 3)
    ones = torch.ones(3, 3).triu()
    mistakes = {
        "Exponentiate first, and then add up.": (u @ ones).exp(),
        "The sum runs down the batch. Run it along the last axis.": u.exp().cumsum(0),
    }
    v, _ = pair(layer(u.clone()))
    compare(v, u.exp() @ ones, mistakes, what="v", hint="Check the points that forward returns.")
    for dim in (3, 5):
        require_contract(layer, dim)


@exercise("2.5")
def total_and_share(answer: Callable) -> None:
    x = torch.stack([0.2 + 4 * torch.rand(7), 0.05 + 0.9 * torch.rand(7)], -1)
    total, share = x.unbind(-1)
    expected = Gamma(2.0, 1.0).log_prob(total)  # the uniform share adds log 1
    mistakes = {
        "That is log p_Z(g(x)) alone: the log-det is missing.": -total,
        "The log-det has the wrong sign: that of g is added.": -total - total.log(),
        DIAGONAL: expected + share.log(),
        "That is the density. Return its logarithm.": expected.exp(),
    }
    compare(answer(x), expected, mistakes, hint="Solve for z, and take |det J_g| before the log.")


@exercise("2.6")
def one_branch(answer: float) -> None:
    def mass(low: float, high: float) -> Tensor:
        angle = torch.linspace(low, high, 2001)
        return torch.trapezoid(Normal(0.0, math.pi).log_prob(angle).exp(), angle)

    expected = mass(-math.pi, math.pi)
    mistakes = {
        "It would be 1 if f were one-to-one. Which z does g never return?": 1.0,
        "That is the mass that the formula misses.": 1 - expected,
        "The angles that g returns run from -pi to pi, not from 0 to 2 pi.": mass(0, 2 * math.pi),
        "The standard deviation of z_2 is pi, not 1.": mass(-(math.pi**2), math.pi**2),
    }
    hint = "Substitute z = g(x) in the integral, and give three decimals."
    compare(answer, expected, mistakes, hint=hint, tolerance=6e-4)
