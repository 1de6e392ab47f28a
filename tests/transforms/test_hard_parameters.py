"""Layers at the edge of their parameters' range, in float32."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad
from torch.testing import assert_close

import nflib


def assert_finite_with_gradients(layer, outputs):
    total = sum(part.sum() for part in outputs)
    assert total.isfinite()
    assert all(g.isfinite().all() for g in torch.autograd.grad(total, list(layer.parameters())))


@pytest.mark.parametrize("w_dot_a", [None, -100.0, 100.0], ids=["w=0", "-100", "+100"])
def test_planar(w_dot_a):
    layer = nflib.Planar(2)
    w = torch.zeros(2) if w_dot_a is None else torch.tensor([0.6, 0.8])
    a = torch.ones(2) if w_dot_a is None else w_dot_a * w
    layer.load_state_dict({"w": w, "a": a, "b": torch.tensor(0.0)})
    u = torch.cat([torch.zeros(1, 2), 2 * torch.randn(200, 2)])
    v, log_det = layer(u)
    again, back = layer.inverse(v)
    assert_finite_with_gradients(layer, [v, log_det, again, back])
    assert_close(again, u, atol=1e-3, rtol=0)


def test_radial_at_its_centre():
    layer = nflib.Radial(3)
    layer.raw.data = torch.tensor([-3.0, 4.0])
    centre = layer.centre.detach().clone()
    assert_finite_with_gradients(layer, [*layer(centre), *layer.inverse(centre)])
    assert_close(layer.inverse(centre)[0], centre)


@pytest.mark.parametrize(
    "build",
    [nflib.Planar, nflib.Radial, lambda d: nflib.Elementwise(d, nflib.MixtureMap())],
    ids=["planar", "radial", "mixture"],
)
def test_far_points_and_nan(build):
    layer = build(2)
    far = torch.tensor([[1e6, -1e6], [-1e6, 0.0]])
    assert_finite_with_gradients(layer, [*layer(far), *layer.inverse(far)])
    assert_close(layer.inverse(layer(far)[0])[0], far, rtol=1e-5, atol=0.2)
    u, _ = layer.inverse(torch.tensor([[torch.nan, 0.0], [1.0, 2.0]]))  # returns, with no hang
    assert u[0].isnan().any() and u[1].isfinite().all()


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(bins=st.integers(2, 16), sd=st.sampled_from([1.0, 3.0, 10.0]), seed=st.integers(0, 999))
def test_spline_inverse_is_as_exact_as_its_slope_allows(bins, sd, seed):
    torch.manual_seed(seed)
    spline = nflib.SplineMap(bins)
    params, v = sd * torch.randn(spline.n_params, 2000), 9 * torch.rand(2000) - 4.5
    u, log_slope = spline.inverse(v, params)
    assert u.isfinite().all() and log_slope.isfinite().all()
    # Some v within a few roundings must have an exact inverse within a few roundings of u.
    slack = 8 * torch.finfo().eps * 2 * spline.bound
    low, high = (spline.double()(u.double() + s, params.double())[0] for s in (-slack, slack))
    assert ((low - slack <= v) & (v <= high + slack)).all()


def knots_of(params, bound):
    widths, heights, slopes = (2 ** params.clamp(-5, 5)).split(8)
    x, y = (bound * (2 * pad(k.cumsum(0), (1, 0)) / k.sum() - 1) for k in (widths, heights))
    return x, y, pad(slopes, (1, 1), value=1)


def test_spline_is_finite_within_a_rounding_of_the_knots_of_extreme_bins():
    spline, steps = nflib.SplineMap(8), torch.arange(-8, 9) * torch.finfo().eps
    for params in 10 * torch.randn(200, 23):
        for move, knots in zip((spline, spline.inverse), knots_of(params, 4.0), strict=False):
            near = (knots[:, None] + 2 * steps).requires_grad_()
            moved, log_slope = move(near, params[:, None, None].expand(-1, *near.shape))
            (slope,) = torch.autograd.grad(moved.sum(), near)
            assert log_slope.isfinite().all() and slope.isfinite().all()


def test_spline_has_its_own_slope_by_autograd_on_a_knot():
    spline = nflib.SplineMap(8).double()
    for params in torch.randn(50, 23, dtype=torch.float64):
        x, _, slopes = knots_of(params, 4.0)
        v, _ = spline(x.requires_grad_(), params[:, None].expand(-1, 9))
        assert_close(torch.autograd.grad(v.sum(), x)[0], slopes)


@pytest.mark.parametrize("bound", [3.0, 50.0])
def test_spline_on_its_knots_and_bounds(bound):
    spline = nflib.SplineMap(8, bound)
    params = torch.randn(spline.n_params, 1).expand(-1, 9).clone().requires_grad_()
    x, y, slopes = knots_of(params.detach()[:, 0], bound)
    v, log_slope = spline(x, params)
    assert_close(v, y, atol=1e-5 * bound, rtol=0)
    assert_close(log_slope, slopes.log(), atol=1e-3, rtol=0)
    u, back = spline.inverse(y, params)
    assert_close(u, x, atol=1e-5 * bound, rtol=0)
    assert torch.autograd.grad((v + log_slope + u + back).sum(), params)[0].isfinite().all()


def test_bounds_keep_saturated_points_inside():
    layer = nflib.Bounds([(0, 1), (5, None), (None, -5)])
    v, _ = layer(torch.tensor([[40.0, -40.0, -40.0], [-200.0, -200.0, -200.0]]))
    assert layer.inverse(v)[1].isfinite().all()


@pytest.mark.parametrize(
    ("build", "word"),
    [
        (lambda: nflib.Affine(1, scale=-2.0), "scale"),
        (lambda: nflib.Bounds([(1, 0)]), "low < high"),
        (lambda: nflib.Bounds((0, 1)), "pair"),
        (lambda: nflib.Coupling([True, True], nflib.AffineMap()), "mask"),
        (lambda: nflib.Coupling([0, 2], nflib.AffineMap()), "mask"),
        (lambda: nflib.Permutation([0, 0]), "order"),
        (lambda: nflib.SplineMap(bins=1), "bins"),
        (lambda: nflib.Stack([nflib.Exp()]), r"Stack\(\*layers\)"),
        (lambda: nflib.StudentT(1, df=0), "df"),
        (lambda: nflib.maf(0), "dim"),
        (lambda: nflib.maf(2, hidden=64), "hidden"),
        (lambda: nflib.maf(2, bounds=[(0, 1)]), "dim 1"),
        (lambda: nflib.nsf(2, parametrization="backward"), "parametrization"),
    ],
)
def test_bad_arguments(build, word):
    with pytest.raises((ValueError, TypeError), match=word):
        build()
