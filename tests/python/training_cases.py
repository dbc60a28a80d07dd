"""Operations and layers, each written once for Ferrule and for PyTorch. `L` is either library."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Case:
    function: Any
    shapes: tuple
    is_positive: bool = False

    def arrays(self, dtype=np.float64):
        random = np.random.default_rng(len(self.shapes))
        arrays = [random.standard_normal(shape) for shape in self.shapes]
        return [np.asarray(np.abs(array) + 0.5 if self.is_positive else array, dtype) for array in arrays]


def case(function, *shapes, is_positive=False):
    return Case(function, shapes, is_positive)


def method(name, *arguments, shape=(2, 3, 4), is_positive=False, **keywords):
    return Case(lambda L, x: getattr(x, name)(*arguments, **keywords), (shape,), is_positive)


def functional(name, *shapes, **keywords):
    return Case(lambda L, *x: getattr(L.nn.functional, name)(*x, **keywords), shapes)


def zeros_in(L, x):
    return x * L.tensor([[1, 0, 1, 1], [0, 0, 1, 1], [1, 1, 1, 1]])


OPERATIONS = {
    "add": case(lambda L, a, b: a + b, (2, 1, 3), (4, 1)),
    "subtract": case(lambda L, a, b: 2 - a - b, (2, 3), ()),
    "multiply": case(lambda L, a, b: a * b * a * 3, (2, 3), (3,)),
    "divide": case(lambda L, a, b: a / b + 1 / b, (2, 3), (2, 1), is_positive=True),
    "pow": case(lambda L, a, b: a**b + a**2.5 + 2**b, (2, 3), (3,), is_positive=True),
    "pow of negatives": case(lambda L, x: x**3 + x**2 + x**1 + x**0, (5,)),
    **{name: method(name) for name in ("sin", "cos", "exp", "square", "abs", "neg", "relu", "sigmoid", "tanh", "erf")},
    "tan": case(lambda L, x: (x / 4).tan(), (2, 3)),
    **{name: method(name, is_positive=True) for name in ("log", "sqrt")},
    **{name: functional(name, (2, 5)) for name in ("softplus", "elu", "gelu")},
    "elu with alpha": functional("elu", (7,), alpha=0.5),
    "leaky relu": functional("leaky_relu", (7,), negative_slope=0.25),
    "gelu by tanh": functional("gelu", (7,), approximate="tanh"),
    **{f"{name} {axis}": method(name, axis) for name in ("softmax", "log_softmax", "prod") for axis in (-1, 1)},
    **{name: method(name) for name in ("sum", "mean", "max", "min", "prod")},
    **{f"{name} of axes": method(name, (0, 2)) for name in ("sum", "mean", "amax", "amin", "logsumexp")},
    **{f"{name} kept": method(name, 1, keepdim=True) for name in ("sum", "mean", "amax", "logsumexp", "prod")},
    "logsumexp": method("logsumexp", (0, 1, 2)),
    "prod with zeros": case(lambda L, x: zeros_in(L, x).prod(1), (3, 4)),
    "max with indices": case(lambda L, x: x.max(1).values * x.min(1).indices, (3, 4)),
    "maximum": case(lambda L, a, b: L.maximum(a, b) * L.minimum(a, b).sin(), (3, 4), (4,)),
    "clip": case(lambda L, x: x.clip(-0.5, 0.7) * x.clamp(min=0.1), (12,)),
    "where": case(lambda L, a, b: L.where((a > b) | (b <= -1), a * a, b) + L.where(a != b, a, 2.0), (3, 4), (4,)),
    **{
        f"matmul {a} {b}": case(lambda L, a, b: a @ b, a, b)
        for a, b in [((2, 3), (3, 4)), ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 2, 3), (3,)), ((2, 1, 2, 3), (3, 3, 2))]
    },
    "matmul of transposes": case(lambda L, a, b: a.transpose(1, 2) @ b.T, (2, 3, 4), (5, 3)),
    "permute": case(lambda L, x: x.permute(2, 0, 1).sin(), (2, 3, 4)),
    "reshape": case(lambda L, x: x.transpose(0, 1).reshape(4, -1).sin().view(2, 12).flatten(), (2, 3, 4)),
    "squeeze": case(lambda L, x: x.unsqueeze(1).sin().squeeze().squeeze(0), (2, 1, 3)),
    "expand": case(lambda L, x: x.expand(2, -1, 3).sin(), (4, 1)),
    "slice": case(lambda L, x: x[1:, ::2, -1].sin() + x[0, None, :2, 1] + x[..., 1:3].sum(), (2, 3, 4)),
    "index": case(lambda L, x: x[L.tensor([[2, 0], [2, -1]])].sin() + x[[0, 1], [1, 1]].sum(), (3, 2)),
    "gather": case(lambda L, x: x.gather(1, L.tensor([[0, 0], [2, 1]])).sin(), (2, 3)),
    "index_select": case(lambda L, x: x.index_select(1, L.tensor([2, 0, 2])).sin(), (2, 3, 2)),
    "concat": case(lambda L, a, b: L.cat([a, b, a], -1).sin() + L.stack([a, a * a], 1).sum(), (2, 3), (2, 1)),
    "chunk": case(lambda L, x: x.chunk(3, 1)[0].sin() * x.split([1, 4], 1)[0] * x.unbind(1)[4][:, None], (2, 5)),
    "clone": case(lambda L, x: x.T.contiguous().sin().clone(), (2, 3)),
    **{name: functional(name, (3, 2), (3, 2)) for name in ("l1_loss", "binary_cross_entropy_with_logits")},
    "huber_loss": functional("huber_loss", (3, 2), (3, 2), delta=0.7, reduction="sum"),
    "smooth_l1_loss": functional("smooth_l1_loss", (3, 2), (3, 2), beta=0.7, reduction="none"),
    "binary cross-entropy": case(
        lambda L, x, y: L.nn.functional.binary_cross_entropy(x.sigmoid(), y.sigmoid()), (4,), (4,)
    ),
    "mean squared error": functional("mse_loss", (3, 2), (3, 2)),
    "cross-entropy": case(lambda L, x: L.nn.functional.cross_entropy(x, L.tensor([2, -100, 0])), (3, 4)),
    "weighted cross-entropy": case(
        lambda L, x: L.nn.functional.cross_entropy(x, L.tensor([[2, 1], [0, 1]]), L.tensor([1, 2, 4]).to(x.dtype)),
        (2, 3, 2),
    ),
    "each cross-entropy": case(
        lambda L, x: L.nn.functional.cross_entropy(x, L.tensor([1, 0]), reduction="none"), (2, 3)
    ),
    "soft cross-entropy": case(
        lambda L, x, y: L.nn.functional.cross_entropy(x, y.softmax(1), reduction="sum"), (2, 3), (2, 3)
    ),
}


def layer(name, *arguments, shape, call=lambda L, module, x: module(x), **keywords):
    return Case((lambda L: getattr(L.nn, name)(*arguments, **keywords), call), (shape,))


def with_state(L, module, x):
    outputs, state = module(x)
    outputs, state = module(x * outputs.sum(), state)
    return outputs, *(state if isinstance(state, tuple) else [state])


def with_masks(L, module, x):
    padding = L.tensor([[False, False, True], [False, True, False]])
    return module(
        x[:, :2], x, x.sin(), key_padding_mask=padding, attn_mask=L.tensor([[False, True, False], [False] * 3])
    )


LAYERS = {
    "Linear": layer("Linear", 3, 2, shape=(4, 3)),
    "Linear on sequences": layer("Linear", 3, 2, bias=False, shape=(2, 2, 3)),
    "Conv2d": layer("Conv2d", 2, 3, 3, padding=1, shape=(2, 2, 4, 3)),
    "strided Conv2d": layer("Conv2d", 2, 2, (2, 3), stride=(2, 3), padding=(0, 1), shape=(1, 2, 5, 6)),
    "grouped Conv2d": layer("Conv2d", 4, 2, 2, dilation=2, groups=2, shape=(2, 4, 4, 3)),
    "depthwise Conv2d": layer("Conv2d", 3, 3, 2, stride=2, groups=3, shape=(1, 3, 4, 4)),
    "wide padding": layer("Conv2d", 1, 2, 1, padding=2, shape=(1, 2, 2)),
    "ConvTranspose2d": layer("ConvTranspose2d", 2, 3, 3, stride=2, padding=1, output_padding=1, shape=(2, 2, 2, 3)),
    "grouped ConvTranspose2d": layer(
        "ConvTranspose2d", 4, 2, 2, groups=2, dilation=2, output_padding=1, shape=(1, 4, 2, 2)
    ),
    "MaxPool2d": layer("MaxPool2d", 2, shape=(2, 2, 4, 5)),
    "overlapping MaxPool2d": layer("MaxPool2d", 3, 2, 1, ceil_mode=True, shape=(1, 2, 4, 5)),
    "AvgPool2d": layer("AvgPool2d", 2, shape=(1, 2, 4, 5)),
    "padded AvgPool2d": layer("AvgPool2d", 3, 2, 1, True, shape=(1, 2, 4, 5)),
    "AvgPool2d without its padding": layer("AvgPool2d", 3, 2, 1, count_include_pad=False, shape=(2, 1, 4, 5)),
    "BatchNorm2d": layer("BatchNorm2d", 2, shape=(3, 2, 2, 2)),
    "BatchNorm2d outside training": layer("BatchNorm2d", 2, shape=(2, 2, 2, 2), call=lambda L, m, x: m.eval()(x)),
    "LayerNorm": layer("LayerNorm", (2, 3), shape=(2, 2, 3)),
    "Embedding": layer("Embedding", 4, 3, shape=(3,), call=lambda L, m, x: m(L.tensor([[1, 3], [1, 0]])) * x),
    "Conv1d of the same length": layer("Conv1d", 1, 2, 2, padding="same", dilation=3, shape=(1, 1, 5)),
    "Conv2d of the same size": layer("Conv2d", 1, 2, (3, 2), padding="same", shape=(1, 3, 4)),
    "Conv1d": layer("Conv1d", 2, 4, 3, stride=2, padding=1, groups=2, shape=(2, 2, 6)),
    "GroupNorm": layer("GroupNorm", 2, 4, shape=(2, 4, 3)),
    "RMSNorm": layer("RMSNorm", 3, eps=1e-3, shape=(2, 3)),
    "LSTM": layer("LSTM", 2, 3, shape=(3, 2, 2), call=with_state),
    "deep LSTM": layer("LSTM", 1, 2, 2, batch_first=True, bidirectional=True, shape=(1, 2, 1), call=with_state),
    "GRU": layer("GRU", 2, 3, shape=(3, 2, 2), call=with_state),
    "deep GRU": layer("GRU", 1, 2, 2, bias=False, bidirectional=True, shape=(2, 2, 1), call=with_state),
    "MultiheadAttention": layer("MultiheadAttention", 4, 2, shape=(3, 2, 4), call=lambda L, m, x: m(x, x, x)),
    "masked MultiheadAttention": layer("MultiheadAttention", 4, 2, batch_first=True, shape=(2, 3, 4), call=with_masks),
}

# Large enough for every part of the tuned kernels, and too large for differences.
LARGE_LAYERS = {
    "first Conv2d": layer("Conv2d", 1, 32, 3, shape=(9, 1, 28, 28)),
    "Winograd's Conv2d": layer("Conv2d", 32, 64, 3, padding=1, shape=(8, 32, 14, 14)),
    "ragged Conv2d": layer("Conv2d", 50, 21, 3, stride=2, padding=2, shape=(3, 50, 17, 19)),
    "ragged groups": layer("Conv2d", 34, 38, (1, 5), dilation=2, groups=2, shape=(2, 34, 9, 30)),
    "large ConvTranspose2d": layer("ConvTranspose2d", 18, 70, 4, stride=2, padding=1, groups=2, shape=(2, 18, 9, 7)),
    "large MaxPool2d": layer("MaxPool2d", 3, 2, 1, shape=(5, 37, 13, 12)),
    "Conv2d with tiles to spare": layer("Conv2d", 80, 16, 3, padding=(1, 2), shape=(13, 80, 9, 13)),
    "large GRU": layer("GRU", 20, 70, bidirectional=True, shape=(5, 29, 20), call=lambda L, m, x: m(x)[0]),
    "large LSTM": layer("LSTM", 20, 70, shape=(5, 9, 20), call=lambda L, m, x: m(x)[0]),
}


def as_tuple(outputs):
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def values_and_gradients(L, outputs, variables):
    """The outputs, the gradients of a sum that weighs them unevenly, and the gradients of those gradients' squares."""
    differentiate = getattr(L, "autograd", L).grad
    outputs = as_tuple(outputs)
    loss = sum((y * L.tensor(np.arange(y.numel()) % 7 - 2).reshape(y.shape)).sum() for y in outputs)
    plain = differentiate(loss, variables, retain_graph=True)
    first = differentiate(loss, variables, create_graph=True)
    squares = sum((gradient * gradient).sum() for gradient in first) + loss
    second = differentiate(squares, variables)
    return [tensor.detach().numpy() for tensor in (*outputs, *plain, *first, *second)]


def assert_all_close(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * max(np.abs(wanted).max(), 1))
