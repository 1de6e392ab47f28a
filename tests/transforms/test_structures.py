import pytest
import torch
from helpers import scramble
from torch.testing import assert_close

import nflib


@pytest.mark.parametrize("context_dim", [0, 2])
@pytest.mark.parametrize(("dim", "hidden"), [(1, (4,)), (3, ()), (9, (20, 11, 9)), (19, (7, 40))])
def test_sweep_equals_d_passes_with_gradients(dim, hidden, context_dim):
    layer = nflib.Autoregressive(dim, nflib.AffineMap(), hidden=hidden, context_dim=context_dim)
    scramble(layer, 0.4).double()
    v, context = torch.randn(5, dim).double(), torch.randn(5, context_dim).double()
    expected = torch.zeros_like(v)
    for _ in range(dim):
        shift, log_scale = torch.cat(layer.conditioner(expected.T, context.T), 1).mT
        expected = (v - shift) / log_scale.clamp(-3, 3).exp()
    u, _ = layer.inverse(v, context)
    assert_close(u, expected)
    weights = list(layer.parameters())
    assert_close(*(torch.autograd.grad(r.square().sum(), weights) for r in (u, expected)))


@pytest.mark.parametrize("context_dim", [0, 2])
@pytest.mark.parametrize(("dim", "hidden"), [(2, (64, 64)), (19, (7, 90)), (30, (100, 70))])
def test_a_batch_cut_into_bands_equals_its_rows_taken_a_few_at_a_time(dim, hidden, context_dim):
    layer = nflib.Autoregressive(dim, nflib.SplineMap(), hidden=hidden, context_dim=context_dim)
    scramble(layer, 0.2).double()
    n = 24_000 // dim + 4000
    u, context = torch.randn(n, dim).double(), torch.randn(n, context_dim).double()
    bands = [len(layer.conditioner(u[:rows].T, context[:rows].T)) for rows in (n, 200)]
    assert bands[0] > 1 == bands[1]
    whole = layer(u, context)
    pieces = [torch.cat(p) for p in zip(*map(layer, u.split(200), context.split(200)), strict=True)]
    assert_close(whole, pieces)
    losses = (v.square().mean() + log_det.mean() for v, log_det in (whole, pieces))
    assert_close(*(torch.autograd.grad(loss, list(layer.parameters())) for loss in losses))


def test_a_layer_cut_into_bands_compiles_whole_for_any_batch_size():
    layer = scramble(nflib.Autoregressive(8, nflib.AffineMap(), hidden=(128, 128)), 0.1)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for rows in (10, 2500, 5000):
        u = torch.randn(rows, 8)
        assert_close(compiled(u), layer(u))


def test_autoregressive_jacobian_fills_the_lower_triangle():
    layer = scramble(nflib.Autoregressive(5, nflib.AffineMap()))
    jacobian = torch.vmap(torch.func.jacrev(lambda u: layer(u)[0]))(torch.randn(20, 5))
    assert torch.equal(jacobian.abs().sum(0) > 0, torch.ones(5, 5).tril().bool())


def test_a_slice_of_a_stack_is_a_stack():
    stack = nflib.Stack(nflib.Affine(1, scale=2.0), nflib.Affine(1, shift=1.0), nflib.Exp())
    assert stack[:2](torch.ones(1))[0] == 3


def test_a_conditioner_of_the_wrong_width_is_named():
    layer = nflib.Coupling([True, False], nflib.SplineMap(), conditioner=torch.nn.Linear(1, 2))
    with pytest.raises(ValueError, match=r"must return shape \(23, 1\)"):
        layer(torch.ones(5, 2))


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_an_ordinary_network_can_be_the_conditioner(shape):
    network = torch.nn.Linear(1, 4)
    conditioner = torch.nn.Sequential(network, torch.nn.Unflatten(1, shape))
    layer = nflib.Coupling([False, True, False], nflib.AffineMap(), conditioner=conditioner)
    u = torch.randn(6, 3)
    shift, log_scale = network(u[:, 1:2]).chunk(2, 1)
    assert_close(layer(u)[0][:, ::2], u[:, ::2] * log_scale.exp() + shift)


@pytest.mark.parametrize("inverse", [False, True])
def test_spline_matches_nflows_on_the_same_knots(inverse):
    splines = pytest.importorskip("nflows.transforms.splines", reason="needs the peers extra")
    spline = nflib.SplineMap(bins=6, bound=3.0).double()
    params = 8 * torch.rand(17, 500).double() - 4
    points = 2 * torch.randn(500).double()
    widths, heights, slopes = (2**params).T.split([6, 6, 5], 1)
    expected = splines.unconstrained_rational_quadratic_spline(
        points, widths.log(), heights.log(), slopes.expm1().log(), inverse,
        tail_bound=3.0, min_bin_width=0, min_bin_height=0, min_derivative=0,
    )  # fmt: skip
    assert_close((spline.inverse if inverse else spline)(points, params), expected)
