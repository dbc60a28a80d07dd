"""Operations, layers and optimizers give what PyTorch's do."""

import numpy as np
import pytest
import safetensors.torch
import torch

import ferrule as fr
from training_cases import LARGE_LAYERS, LAYERS, OPERATIONS, assert_all_close, values_and_gradients

# Attributes such as epsilon are float32 in ONNX.
TOLERANCES = {np.float64: 1e-7, np.float32: 1e-4}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation(name, dtype):
    def results(library):
        inputs = [library.tensor(array, requires_grad=True) for array in OPERATIONS[name].arrays(dtype)]
        return values_and_gradients(library, OPERATIONS[name].function(library, *inputs), inputs)

    ours, theirs = results(fr), results(torch)
    assert_all_close(ours, theirs, TOLERANCES[dtype])
    assert [array.dtype for array in ours] == [array.dtype for array in theirs]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", LAYERS | LARGE_LAYERS)
def test_a_layer(name, dtype):
    chosen = (LAYERS | LARGE_LAYERS)[name]
    make, call = chosen.function
    torch.manual_seed(0)
    ours, theirs = make(fr).to(dtype), make(torch).to(getattr(torch, dtype.__name__))
    for parameter in theirs.parameters():
        parameter.data += torch.randn_like(parameter) / 8
    ours.load_state_dict(theirs.state_dict())

    def results(library, module):
        x = library.tensor(chosen.arrays(dtype)[0], requires_grad=True)
        variables = [x, *(parameter for _, parameter in sorted(module.named_parameters()))]
        values = values_and_gradients(library, call(library, module, x), variables)
        return values + [state.numpy() for _, state in sorted(module.state_dict().items())]

    with torch.backends.mkldnn.flags(enabled=False):
        assert_all_close(results(fr, ours), results(torch, theirs), TOLERANCES[dtype])


def test_ties_and_edges():
    def results(L):
        x = L.tensor([0.0, 0.0, 1.0, 1.0, -1.0], requires_grad=True)
        pooled = L.nn.functional.max_pool2d(x[:4].reshape(1, 1, 1, 4), (1, 2))
        terms = x.relu(), x.abs(), x.clip(0, 1), x.max(), L.maximum(x, x * x), x.abs() ** L.ones(5), x.prod(), pooled
        rows = L.nn.functional.embedding(L.tensor([0, 2, 2, 4]), x[:, None], padding_idx=2)
        return [getattr(L, "autograd", L).grad(term.sum(), x)[0].numpy() for term in (*terms, rows)]

    assert_all_close(results(fr), results(torch), 0)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
        ("Adagrad", {}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.2, "initial_accumulator_value": 0.5}),
        ("Adam", {}),
        ("Adam", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {"lr": 0.05}),
    ],
)
def test_an_optimizer_for_20_steps(name, settings, dtype):
    def path(L):
        random = np.random.default_rng(0)
        weights = [L.tensor(random.standard_normal(size).astype(dtype), requires_grad=True) for size in (20001, 3)]
        optimizer, visited = getattr(L.optim, name)(weights, **settings), []
        for step in range(20):
            optimizer.zero_grad()
            sum(((w - 1) ** 2 + w.sin()).sum() for w in weights[: 1 + step % 2]).backward()
            if step % 3 == 0:
                visited.append(np.asarray(L.nn.utils.clip_grad_norm_(weights, 100).item()))
            if step == 10:
                optimizer.param_groups[0]["lr"] /= 2
            optimizer.step()
            visited += [w.detach().numpy().copy() for w in weights]
        return visited

    assert_all_close(path(fr), path(torch), {np.float64: 1e-12, np.float32: 1e-5}[dtype])


def test_pytorch_loads_the_weights_of_a_checkpoint(tmp_path):
    ours, theirs = (L.nn.Sequential(L.nn.Conv2d(1, 2, 3), L.nn.BatchNorm2d(2), L.nn.GRU(2, 2)) for L in (fr, torch))
    fr.save_checkpoint(tmp_path / "saved", ours)
    assert theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "saved"), strict=False).missing_keys == []
    np.testing.assert_array_equal(theirs[2].weight_hh_l0.detach(), ours[2].weight_hh_l0)
