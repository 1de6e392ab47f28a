import pytest
import torch

import nflib


class Sinh(torch.nn.Module):
    """v = sinh(u) e^a, with one fault at a time."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.a = fault, torch.nn.Parameter(torch.zeros(()))

    def forward(self, u, context=None):
        v = u.sinh() * self.a.exp()
        slopes = u.cosh().log() + self.a
        faulty = {
            "wrong sign": (v, -slopes.sum(-1)),
            "determinant itself": (v, slopes.sum(-1).exp()),
            "averaged": (v, slopes.mean(-1)),
            "at the output": (v, (v.cosh().log() + self.a).sum(-1)),
            "shapes should be": (v, slopes),
            "after adding noise": (v, u.cosh().log().sum(-1)),
            "other rows": (v - v.mean(0), slopes.sum(-1)),
            "gradient is NaN": (v + 0 * torch.where(u > 0, u.sqrt(), 0), slopes.sum(-1)),
            "return": v,
            "gradient is wrong": (v, (u.cosh().log() + self.a.item()).sum(-1)),
            "log-det's gradient": (v, (u.detach().cosh().log() + self.a).sum(-1)),
        }
        return faulty.get(self.fault, (v, slopes.sum(-1)))

    def inverse(self, v, context=None):
        u = (v / self.a.exp()).asinh() + (self.fault == "does not undo")
        sign = 1 if self.fault == "inverse: the log-det has the wrong sign" else -1
        return u, sign * (u.cosh().log() + self.a).sum(-1)


@pytest.mark.parametrize(
    "fault",
    [
        "wrong sign", "determinant itself", "averaged", "at the output", "shapes should be",
        "after adding noise", "other rows", "gradient is NaN", "return", "does not undo",
        "inverse: the log-det has the wrong sign", "gradient is wrong", "log-det's gradient",
    ],
)  # fmt: skip
def test_each_fault_is_named(fault):
    with pytest.raises(AssertionError, match=fault):
        nflib.check_transform(Sinh(fault), 3)


def test_a_right_layer_passes_untouched():
    layer, random_state = Sinh(None), torch.get_rng_state()
    nflib.check_transform(layer, 3)
    assert layer.a == 0 and layer.a.dtype == torch.float32
    assert torch.equal(torch.get_rng_state(), random_state)


def test_an_approximate_layer_needs_a_wider_tolerance():
    class Approximate(Sinh):
        def forward(self, u, context=None):
            v, log_det = super().forward(u)
            return v, log_det + 1e-4

    with pytest.raises(AssertionError, match=r"a gap of 0\.0001"):
        nflib.check_transform(Approximate(None), 2)
    nflib.check_transform(Approximate(None), 2, tolerance=1e-3)


class Shift(torch.nn.Module):
    def __init__(self, keep=lambda u: u, pick=lambda context: context):
        super().__init__()
        self.keep, self.pick = keep, pick

    def forward(self, u, context):
        return self.keep(u) + self.pick(context), u.new_zeros(len(u))

    def inverse(self, v, context):
        return v - self.pick(context), v.new_zeros(len(v))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"pick": lambda context: context[0]}, "other rows"),
        ({"keep": lambda u: u.clamp(-4, 4)}, "log-det is wrong"),
    ],
)
def test_mixed_up_contexts_and_flat_tails_are_found(fault, message):
    nflib.check_transform(Shift(), 2, context_dim=2)
    with pytest.raises(AssertionError, match=message):
        nflib.check_transform(Shift(**fault), 2, context_dim=2)


def test_a_layer_that_saturates_far_out_is_not_blamed():
    nflib.check_transform(nflib.Stack(Sinh(None), nflib.Sigmoid()), 2)


def test_a_layer_for_positive_points_is_told_how_to_be_checked():
    log = nflib.Inverse(nflib.Exp())
    with pytest.raises(AssertionError, match=r"check nflib\.Inverse\(layer\)"):
        nflib.check_transform(log, 2)
    nflib.check_transform(nflib.Inverse(log), 2)
