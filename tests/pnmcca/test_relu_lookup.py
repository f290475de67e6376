"""The sorted look-up against the dense network that it stands for."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sklearn_pnmcca._curves.relu import modules
from sklearn_pnmcca._curves.relu.modules import ColumnNetworks


@pytest.fixture(params=["compiled", "torch", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if request.param == "torch":
        monkeypatch.setattr(modules, "COMPILED_DEVICES", set())
    return "cuda" if request.param == "cuda" else "cpu"


def dense(x, w, b, v):
    return (v[..., None] * torch.relu(w[..., None] * x[:, None] + b[..., None])).sum(dim=1)


def draw(hidden_size):
    rng = np.random.default_rng(hidden_size)
    return [rng.normal(0, 2, (3, 50)), *rng.normal(size=(3, 3, hidden_size))]


def assert_matches_dense(arrays, device):
    inputs = [torch.tensor(array, device=device, requires_grad=True) for array in arrays]
    pull = torch.tensor(np.random.default_rng(0).normal(size=arrays[0].shape), device=device)
    results = []
    for function in (modules.sorted_lookup, dense):
        values = function(*inputs)
        results.append([values, *torch.autograd.grad(values, inputs, pull)])
    assert_close(*results, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("hidden_size", [1, 2, 3, 5, 7, 16, 100, 1024])
def test_values_and_gradients_match_the_dense_network(hidden_size, device):
    assert_matches_dense(draw(hidden_size), device)


def test_flat_and_repeated_units_match_the_dense_network(device):
    x, w, b, v = draw(12)
    w[:, :4], b[:, :4] = [0.0, 0.0, -0.0, -0.0], [1.0, -1.0, 1.0, -1.0]
    w[:, 5], b[:, 5] = w[:, 4], b[:, 4]
    w[:, 6], b[:, 6] = -w[:, 4], -b[:, 4]
    assert_matches_dense([x, w, b, v], device)


def test_a_missing_input_stays_missing_and_alone(device):
    x, w, b, v = (torch.tensor(array, device=device) for array in draw(9))
    x[1, 7] = torch.nan
    assert_close(modules.sorted_lookup(x, w, b, v), dense(x, w, b, v), equal_nan=True)


def test_deep_networks_match_plain_layers_in_any_block_size(monkeypatch):
    rng = np.random.default_rng(0)
    shapes = {
        "first_weight": (2, 4),
        "first_bias": (2, 4),
        "deep_weight": (2, 2, 4, 4),
        "deep_bias": (2, 2, 4, 1),
        "output_weight": (2, 4),
        "output_bias": (2, 1),
    }
    layers = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    x = rng.normal(size=(2, 150))
    expected = []
    for m in range(2):
        hidden = (np.outer(x[m], layers["first_weight"][m]) + layers["first_bias"][m]).clip(min=0)
        for weight, bias in zip(layers["deep_weight"], layers["deep_bias"], strict=True):
            hidden = (hidden @ weight[m].T + bias[m].T).clip(min=0)
        expected.append(hidden @ layers["output_weight"][m] + layers["output_bias"][m])
    for cells in (2**21, 1):
        monkeypatch.setattr(modules, "BLOCK_CELLS", cells)
        assert_close(ColumnNetworks(layers)(torch.tensor(x)), torch.tensor(np.array(expected)))
