import copy
import math

import numpy as np
import pytest
import torch
from helpers import same_state
from torch.distributions import Beta, Gamma, MultivariateNormal, Normal

import nflib
from nflib import course

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fit(flow, log_target, **options):
    return nflib.fit_variational(flow, log_target, progress=False, **options)


def assert_moments(flow, mean, sd):
    x = flow.sample(40_000).double()
    assert ((x.mean(0) - mean).abs() / sd).max() < 0.1 and (x.std(0) / sd - 1).abs().max() < 0.1


def test_a_badly_scaled_and_correlated_gaussian():
    root = torch.tensor([[1e4, 0, 0], [-0.00999, 2e-4, 0], [1, 1, 1]])
    exact = MultivariateNormal(torch.tensor([-6e4, 0.3, 500]), scale_tril=root)
    history = fit(flow := nflib.iaf(3), lambda x: exact.log_prob(x) + 7)
    assert_moments(flow, exact.mean, exact.stddev)
    assert history.log_evidence == pytest.approx(7, abs=0.01) and 6.98 < history.elbo < 7.001


def test_bounded_parameters_with_validating_distributions():
    rate, share = Gamma(3.0, 1e-3, validate_args=True), Beta(2.0, 30.0, validate_args=True)
    flow = nflib.iaf(2, bounds=[(0, None), (0, 1)])
    history = fit(flow, lambda x: rate.log_prob(x[:, 0]) + share.log_prob(x[:, 1]))
    assert_moments(
        flow, torch.stack([rate.mean, share.mean]), torch.stack([rate.stddev, share.stddev])
    )
    assert history.log_evidence == pytest.approx(0, abs=0.02)


def test_a_skewed_target_in_one_dimension():
    fit(flow := nflib.iaf(1, bounds=[(0, None)]), lambda x: Gamma(2.0, 1.0).log_prob(x[:, 0]))
    assert_moments(flow, 2, 2**0.5)


def test_a_positive_scale_far_from_one():
    n, squares = 340, 340 * 400.0**2  # normal data, with a flat prior on the log of their scale

    def log_target(x):
        mean, sd = x.double().T
        return -0.5 * (squares + n * (mean - 4000) ** 2) / sd**2 - (n + 1) * sd.log()

    fit(flow := nflib.iaf(2, bounds=[(None, None), (0, None)]), log_target)
    assert_moments(flow, torch.tensor([4000, 401.5]), torch.tensor([21.8, 15.5]))


def test_both_modes_of_u1():
    flow = nflib.nsf(2, parametrization="forward")
    history = fit(flow, course.u1_log_target)
    assert -0.005 < course.U1_LOG_Z - history.elbo < 0.03
    assert (flow.sample(20_000)[:, 0] > 0).float().mean() == pytest.approx(0.5, abs=0.05)


def test_distant_modes_of_unequal_mass_and_width():
    def log_target(x):
        left, right = Normal(-8.0, 0.4).log_prob(x).sum(1), Normal(5.0, 1.5).log_prob(x).sum(1)
        return torch.logaddexp(left + math.log(0.3), right + math.log(0.7))

    history = fit(flow := nflib.nsf(2, parametrization="forward"), log_target)
    assert history.elbo > -0.1
    assert (flow.sample(20_000)[:, 0] < -4).float().mean() == pytest.approx(0.3, abs=0.05)


def test_later_fits_keep_the_balance_of_the_modes():
    def log_target(x):
        left, right = (-2 * (x - centre).square().sum(1) for centre in (-4, 4))
        return torch.logaddexp(left + math.log(0.2), right + math.log(0.8))

    flow = nflib.nsf(2, parametrization="forward")
    for _ in range(3):
        fit(flow, log_target)
        assert (flow.sample(40_000)[:, 0] < 0).float().mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.filterwarnings("ignore:The fit may be poor")
def test_a_later_fit_far_from_several_modes_still_reaches_one():
    sds = torch.logspace(-2, 0, 10)

    def log_target(x):
        return torch.logaddexp(*(Normal(mean, sds).log_prob(x).sum(1) for mean in (-3.0, 3.0)))

    fit(flow := nflib.iaf(10, layers=2, hidden=(32,)), lambda x: -x.square().sum(1), steps=5)
    assert fit(flow, log_target).log_evidence == pytest.approx(0, abs=0.1)  # the mass of one mode


def test_a_funnel():
    def log_target(x):
        v = x[:, :1]
        return Normal(0, 3).log_prob(v[:, 0]) + Normal(0, (v / 2).exp()).log_prob(x[:, 1:]).sum(1)

    history = fit(flow := nflib.iaf(5), log_target)
    assert history.elbo > -0.1 and flow.sample(20_000)[:, 0].std() == pytest.approx(3, rel=0.1)


def test_a_poor_fit_says_so():
    exact = MultivariateNormal(torch.zeros(6), 0.01 * torch.eye(6) + 0.99)
    mean_field = nflib.Flow(nflib.StandardNormal(6), nflib.Affine(6, scale=0.1), "forward")
    with pytest.warns(UserWarning, match="may be poor: Pareto k"):
        fit(mean_field, exact.log_prob, steps=200)


@pytest.mark.parametrize(
    ("log_target", "message"),
    [
        (lambda x: -x.square().sum(1, keepdim=True), r"shape \(n,\).*shape \(256, 1\)"),
        (lambda x: -x.square().sum(), r"shape \(n,\).*shape \(\)"),
        (lambda x: -x.detach().square().sum(1), "no gradient"),
        (lambda x: -np.square(x.numpy()).sum(1), "no gradient"),
        (lambda x: -(x @ torch.eye(2).double()).square().sum(1), r"float32 draws.*double\(\)"),
        (lambda x: x.log().sum(1), "not finite.*bounds"),
        (lambda x: torch.where(x > 0, -x, -torch.inf).sum(1), "-inf.*bounds"),
        (lambda x: Gamma(2.0, 1.0, validate_args=True).log_prob(x).sum(1), "bounds"),
        (lambda x: -x[:, 0].square(), "does not fall off along coordinate 1"),
        (lambda x: x.square().sum(1), "check the sign"),
        (lambda x: -((x - 1e6) / 0.1).square().sum(1), r"flow\.double\(\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_targets_are_named_and_leave_the_flow_alone(log_target, message):
    flow = nflib.iaf(2)
    before = copy.deepcopy(flow.state_dict())
    with pytest.raises((ValueError, TypeError), match=message):
        fit(flow, log_target)
    assert same_state(flow.state_dict(), before)


@pytest.mark.parametrize("scale", [0.1, 1.0, 4.0])
@pytest.mark.filterwarnings("ignore")
def test_pareto_k_matches_arviz(scale):
    arviz = pytest.importorskip("arviz", reason="needs the peers extra")
    log_weights = scale * torch.randn(4000).double()
    assert nflib.pareto_k(log_weights.numpy()) == pytest.approx(
        float(arviz.psislw(log_weights.numpy())[1])
    )
