"""Gradients, optimizers and the training examples, on the GPU."""

import functools
import subprocess

import numpy as np
import pytest

import ferrule as fr
from gpu_support import BUILD, needs_gpu
from test_gradients import SMALL, prepared
from training_cases import LARGE_LAYERS, assert_all_close, values_and_gradients

pytestmark = needs_gpu
CASES = SMALL | LARGE_LAYERS


@pytest.mark.parametrize("name", CASES)
def test_gradients_agree_with_the_cpus_in_float64(name, monkeypatch):
    """Those in turn are checked against differences."""

    def results(dtype, device):
        monkeypatch.setattr(fr, "tensor", functools.partial(fr.tensor, device=device))  # For the cases' constants.
        function, variables = prepared(CASES, name, dtype, device)
        return values_and_gradients(fr, function(), variables)

    assert_all_close(results(np.float32, "cuda"), results(np.float64, "cpu"), 1e-4)


@pytest.mark.parametrize(
    ("name", "settings"), [("SGD", {}), ("SGD", {"momentum": 0.9}), ("Adagrad", {}), ("Adam", {}), ("AdamW", {})]
)
def test_an_optimizer_takes_the_cpus_steps(name, settings):
    def trained(device):
        x = fr.tensor(np.linspace(-2, 2, 700, dtype=np.float32), device=device, requires_grad=True)
        optimizer = getattr(fr.optim, name)([x], lr=0.05, **settings)
        for _ in range(5):
            optimizer.zero_grad()
            (x.sin() * x).sum().backward()
            optimizer.step()
        return [x.detach().numpy()]

    assert_all_close(trained("cuda"), trained("cpu"), 1e-5)


def run_example(name, folder, *arguments):
    command = [BUILD / name, "--device", "cuda", *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "runs on the CPU" not in result.stderr
    return result.stdout


@pytest.mark.parametrize("example", ["mnist_mlp", "mnist_cnn"])
def test_a_classifier_learns_wholly_there(example, tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=640)
    pixels = random.integers(2, size=(10, 64))[labels] * 200 + random.integers(50, size=(640, 64))
    np.savetxt(tmp_path / "set.csv", np.column_stack([labels, pixels]), "%d", ",")
    printed = run_example(example, tmp_path, "--train", "set.csv", "--test", "set.csv", "--epochs", 4)
    assert float(printed.rsplit("% of the test", 1)[0].split()[-1]) > 90


def test_the_other_examples_run_wholly_there(tmp_path):
    assert float(run_example("sine", tmp_path).split()[-1]) < 0.05
    assert "The resumed run is identical." in run_example("save_and_load", tmp_path)
    (tmp_path / "text").write_text("abc" * 700)
    assert "abcabcabc" in run_example("char_lstm", tmp_path, "--text", "text", "--epochs", 8)
