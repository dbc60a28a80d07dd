"""From modules to ONNX files, and back."""

import re
import runpy
import sys

import numpy as np
import onnx
import pytest

import ferrule as fr
from conftest import ROOT, output_of
from ferrule import nn
from small_models import assert_same, floats, parse, run_peer


class Function(nn.Module):
    def __init__(self, function, **layers):
        self.function = function
        vars(self).update(layers)

    def forward(self, x):
        return self.function(self, x)


def convolutional():
    features = (
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 2, 2, 2),
    )
    return nn.Sequential(*features, nn.AvgPool2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(8, 3), nn.Softmax())


def with_sizes(self, x):
    rows = x.view(x.shape[0] * 2, -1).detach()
    return fr.cat([rows, fr.ones(len(rows), 1)], 1) / len(x), x[:, 0].reshape(len(x), 1, x.shape[-1])


MODULES = {
    "convolutional": (convolutional, (2, 4, 4)),
    "sizes": (lambda: Function(with_sizes), (2, 3)),
    "LSTM": (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), (5, 3)),
    "GRU": (
        lambda: Function(lambda m, x: m.gru(x, fr.ones(1, len(x), 4))[0], gru=nn.GRU(3, 4, batch_first=True)),
        (5, 3),
    ),
    "attention": (
        lambda: Function(
            lambda m, x: m.norm(nn.functional.gelu(m.heads(x, x, x, is_causal=True)[0]) + m.words(x.argmax(2))),
            heads=nn.MultiheadAttention(4, 2, batch_first=True),
            norm=nn.LayerNorm(4),
            words=nn.Embedding(4, 4),
        ),
        (3, 4),
    ),
}


def arrays_of(outputs):
    return [outputs.numpy()] if isinstance(outputs, fr.Tensor) else [x for part in outputs for x in arrays_of(part)]


@pytest.mark.parametrize("name", MODULES)
def test_an_export_is_standard_takes_any_batch_and_comes_back(name, tmp_path):
    make, shape = MODULES[name]
    module, path = make(), tmp_path / "model.onnx"
    module(fr.tensor(floats(4, *shape)))
    fr.export(module, floats(1, *shape), path, input_names=["x"])
    assert module.training
    onnx.checker.check_model(path, full_check=True)
    assert fr.InferenceSession(path).get_inputs()[0].shape == ["batch", *shape]
    for batch in (1, 6):
        expected = arrays_of(module.eval()(fr.tensor(x := floats(batch, *shape))))
        assert_same(run_peer(path, x=x), expected)
        assert_same(fr.InferenceSession(path).run(None, {"x": x}), expected)
        assert_same(arrays_of(fr.Module.from_onnx(path)(x)), expected)


def in_an_order_of_the_batch(_, x):
    a, b = x.sin(), x.cos()
    return a - b if len(x) < 10 else b - a


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: x if x.sum() > 0 else -x, "elements are read"),
        (lambda _, x: x + fr.zeros(3).copy_(x[0]), "overwritten during an export"),
        (lambda _, x: x.split(1)[0], "the form of Split depends"),
        (lambda _, x: (x,) * (20 - len(x)), "what is returned depends"),
        (in_an_order_of_the_batch, "the form of Sub"),
        (lambda _, x: sum(x), "the number of operations depends"),
        (lambda _, x: x + fr.arange(len(x))[:, None], "a constant of .* depends"),
    ],
)
def test_what_a_file_could_not_follow_is_refused(function, message, tmp_path):
    with pytest.raises(fr.UnsupportedError, match=message):
        fr.export(Function(function), floats(2, 3), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


BLOCKED = """g (float[N, 2] x) => (float[N, 2] y) <float[2] early = {1, 2}, float[2] late = {3, 4}> {
  table = Constant<value = float[2] {1, 1}>()
  a = Mul(x, early)
  b = ai.onnx.ml.SVMRegressor<coefficients = [1.0, 2.0], rho = [0.0], kernel_type = "LINEAR",
    kernel_params = [0.0, 0.0, 0.0], n_supports = 0, one_class = 0>(a)
  c = ai.onnx.ml.SVMRegressor<coefficients = [0.1], rho = [0.0], kernel_type = "LINEAR",
    kernel_params = [0.0, 0.0, 0.0], n_supports = 0, one_class = 0>(b)
  d = ai.onnx.ml.LinearRegressor<coefficients = [0.0], intercepts = [0.5], post_transform = "PROBIT">(c)
  e = Mul(d, table)
  y = Add(e, late)
}"""


def test_operators_without_a_gradient_are_listed_unless_what_precedes_them_is_frozen(tmp_path):
    onnx.save(parse(BLOCKED, domains=[("ai.onnx.ml", 3)]), path := tmp_path / "model.onnx")
    with pytest.raises(fr.UnsupportedError, match=r"no gradient: LinearRegressor \(1\), SVMRegressor \(2\)"):
        fr.Module.from_onnx(path)
    model = fr.Module.from_onnx(path, frozen=["ea*y"])
    model(floats(3, 2)).sum().backward()
    fr.optim.SGD(model.parameters(), lr=1).step()
    assert {name: x.tolist() for name, x in model.named_parameters()} == {"early": [1, 2], "late": [0, 1]}
    with pytest.raises(fr.InvalidArgumentError, match="no parameter matches 'middle'; there are 'early', 'late'"):
        model.freeze("middle")
    fr.export(model, None, path)
    assert_same(run_peer(path, x=floats(3, 2)), [model(floats(3, 2)).numpy()])


def test_fine_tuning_mnist_on_inverted_digits(shared, tmp_path, monkeypatch, capsys):
    data = shared / "data/mnist"
    files = (
        shared / "cases/real/mnist-12/model.onnx",
        data / "t10k-images-idx3-ubyte.gz",
        data / "t10k-labels-idx1-ubyte.gz",
    )
    monkeypatch.setattr(sys, "argv", ["fine_tune.py", *map(str, files), str(tmp_path / "tuned.onnx")])
    runpy.run_path(ROOT / "examples/fine_tune.py", run_name="__main__")
    before, after = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert before < 60 and after > 95


def test_the_cnn_learns_digits_from_a_csv_file(shared, build_folder, tmp_path):
    pixels, labels = fr.data.read_idx(*sorted((shared / "data/mnist").iterdir()))
    table = np.column_stack([labels.numpy(), np.round(pixels.numpy().reshape(-1, 784) * 255)])
    for name, rows in {"train.csv": table[:8000], "test.csv": table[8000:]}.items():
        np.savetxt(tmp_path / name, rows, "%d", ",")
    printed = output_of(build_folder / "mnist_cnn", "--train", "train.csv", "--test", "test.csv", cwd=tmp_path)
    assert float(re.findall(r"([\d.]+)% of the test", printed)[-1]) >= 97
