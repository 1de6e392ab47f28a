"""Flows that users have saved must keep their densities. Never regenerate the file to pass this."""

import copy
from pathlib import Path

import pytest
import torch
from helpers import RECIPES, same_state, small_flow

SAVED = torch.load(Path(__file__).with_name("saved_flows.pt"))


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_flow_loads_with_its_densities(name):
    saved = SAVED[name]
    flow = RECIPES[saved["recipe"]](**saved["arguments"])
    flow.load_state_dict(saved["state_dict"])
    log_prob = flow.log_prob(saved["x"], saved["context"])
    torch.testing.assert_close(log_prob, saved["log_prob"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("buffer", ["centre", "mean"])
@pytest.mark.parametrize("wrap", [lambda flow: flow, torch.nn.Sequential], ids=["alone", "nested"])
def test_float64_is_loaded_into_float32_only_where_that_can_hold_it(recipe, buffer, wrap):
    precise, coarse = small_flow(recipe).double(), small_flow(recipe)
    wrap(coarse).load_state_dict(wrap(precise).state_dict())
    x = precise.sample(5)
    torch.testing.assert_close(
        coarse.log_prob(x), precise.log_prob(x).float(), rtol=1e-4, atol=1e-4
    )

    (layer,) = (layer for layer in precise.modules() if hasattr(layer, buffer))
    layer.get_buffer(buffer)[1] = 1e9
    before = copy.deepcopy(coarse.state_dict())
    with pytest.raises(ValueError, match=r"flow\.double\(\)"):
        wrap(coarse).load_state_dict(wrap(precise).state_dict())
    assert same_state(before, coarse.state_dict())
    wrap(coarse.double()).load_state_dict(wrap(precise).state_dict())
    assert same_state(precise.state_dict(), coarse.state_dict())
