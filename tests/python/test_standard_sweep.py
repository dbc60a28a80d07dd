"""Standard operators give ONNX Runtime's results on seeded shapes, types and attributes.

The other random tests compare the fast kernels with the reference kernels. This one checks those too.
"""

import zlib

import numpy as np
import onnxruntime.capi.onnxruntime_pybind11_state as peer
import pytest
from onnx import helper

from one_node import OneNode, ints

SEEDS = range(60)
REALS = [np.float32, np.float64]
INTEGERS = [np.int32, np.int64, np.int8, np.uint8]
NUMBERS = [*REALS, *INTEGERS]
ALL = [*NUMBERS, np.float16, np.bool_]


class Draw:
    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, least_rank=1, most_rank=4):
        """Sizes of 1 are frequent, and the others lie around the widths of vectors."""
        places = self.rng.permutation(self.between(least_rank, most_rank))
        return [self.one_of(1, 1, 2, 3, 5, 8, 17, 33, 70) if place < 3 else self.between(1, 3) for place in places]

    def broadcasting_to(self, shape):
        return [self.one_of(1, size) for size in shape[self.between(0, len(shape)) :]]

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def values(self, shape, dtype=np.float32):
        """Small, and for floats multiples of a quarter, so that the order of a sum hardly matters."""
        quarters = self.rng.integers(0 if dtype in (np.uint8, np.bool_) else -8, 9, shape)
        if dtype == np.bool_:
            return np.asarray(quarters > 4)
        return np.asarray(quarters if dtype in INTEGERS else quarters / 4).astype(dtype)

    def operands(self, count, dtypes):
        shape, dtype = self.shape(), self.one_of(*dtypes)
        return [self.values(self.broadcasting_to(shape), dtype) for _ in range(count)]

    def tensor(self, dtypes, least_rank=1):
        return self.values(self.shape(least_rank), self.one_of(*dtypes))

    def indices(self, size, shape):
        return self.rng.integers(-size, size, shape)


def variadic(draw):
    op = draw.one_of("Sum", "Mean", "Max", "Min")
    return OneNode(op, *draw.operands(draw.between(1, 4), NUMBERS if op in ("Max", "Min") else REALS))


def binary(draw):
    op = draw.one_of("Add", "Sub", "Mul", "Equal", "Less", "GreaterOrEqual")
    return OneNode(op, *draw.operands(2, [*NUMBERS, np.float16]))


def logical(draw):
    return OneNode(draw.one_of("And", "Or", "Xor"), *draw.operands(2, [np.bool_]))


def division(draw):
    a, b = draw.operands(2, NUMBERS)
    b = np.where(b == 0, 1, b).astype(b.dtype)
    fmod = 1 if a.dtype.kind == "f" else draw.between(0, 1)
    return draw.one_of(OneNode("Div", a, b), OneNode("Mod", a, b, fmod=fmod))


def where(draw):
    condition, a, b = draw.operands(3, [*REALS, np.int32, np.int64, np.uint8])
    return OneNode("Where", condition > 0, a, b)


def cast(draw):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(draw.one_of(*ALL)))
    return OneNode("Cast", np.abs(draw.tensor(ALL)), to=to)


def reduction(draw):
    op = draw.one_of("Sum", "Max", "Min", "L1", "SumSquare", "Mean", "L2", "LogSumExp")
    x = draw.tensor(REALS if op in ("Mean", "L2", "LogSumExp") else [*REALS, np.int32, np.int64])
    axes = draw.rng.permutation(x.ndim)[: draw.between(1, x.ndim)] - x.ndim * draw.between(0, 1)
    return OneNode("Reduce" + op, x, axes, keepdims=draw.between(0, 1))


def arg_extreme(draw):
    x, flags = draw.tensor(NUMBERS), {name: draw.between(0, 1) for name in ("keepdims", "select_last_index")}
    return OneNode(draw.one_of("ArgMax", "ArgMin"), x, axis=draw.axis(x.shape), **flags)


def scan(draw):
    x, flags = draw.tensor(NUMBERS), {name: draw.between(0, 1) for name in ("exclusive", "reverse")}
    return OneNode("CumSum", x, np.int64(draw.axis(x.shape)), **flags)


def top_k(draw):
    x = draw.tensor(NUMBERS)
    axis = draw.axis(x.shape)
    return OneNode("TopK", x, ints(draw.between(1, x.shape[axis])), outputs=2, axis=axis, largest=draw.between(0, 1))


def normalization(draw):
    x = draw.tensor(REALS)
    return OneNode(draw.one_of("Softmax", "LogSoftmax", "Hardmax"), x, axis=draw.axis(x.shape))


def matmul(draw):
    (rows, cols, depth), batch = draw.shape(3, 3), [draw.between(1, 3) for _ in range(draw.between(0, 2))]
    op, dtype = draw.one_of(*[("MatMul", each) for each in [*REALS, np.int32, np.int64]], ("MatMulInteger", np.uint8))
    a = draw.values([*draw.broadcasting_to(batch), rows, depth], dtype)
    return OneNode(op, a, draw.values([*draw.broadcasting_to(batch), depth, cols], dtype))


def einsum(draw):
    sizes, dtype = dict(zip("abcd", draw.shape(4, 4), strict=True)), draw.one_of(*REALS, np.int64)
    terms = ["".join(draw.rng.permutation(list(sizes))[: draw.between(1, 3)]) for _ in range(draw.between(1, 3))]
    used = sorted(set("".join(terms)))
    result = "".join(draw.rng.permutation(used)[: draw.between(0, len(used))])
    operands = [draw.values([sizes[letter] for letter in term], dtype) for term in terms]
    return OneNode("Einsum", *operands, equation=f"{','.join(terms)}->{result}")


def gather(draw):
    x = draw.tensor(ALL)
    axis = draw.axis(x.shape)
    return OneNode("Gather", x, draw.indices(x.shape[axis], draw.shape(0, 1)), axis=axis)


def gather_or_scatter_elements(draw):
    x = draw.tensor(NUMBERS)
    axis, shape = draw.axis(x.shape), [draw.between(1, size) for size in x.shape]
    indices, updates = draw.indices(x.shape[axis], shape), draw.values(shape, x.dtype.type)
    scatter = OneNode("ScatterElements", x, indices, updates, axis=axis, reduction=draw.one_of("add", "max", "min"))
    return draw.one_of(OneNode("GatherElements", x, indices, axis=axis), scatter)


def movement(draw):
    x = draw.tensor(ALL)
    axis = draw.axis(x.shape)
    bounds = [ints(*[draw.between(-limit, limit) for _ in x.shape]) for limit in (9, 40)]
    return draw.one_of(
        OneNode("Transpose", x, perm=draw.rng.permutation(x.ndim).tolist()),
        OneNode("Slice", x, *bounds, np.arange(x.ndim), ints(*[draw.one_of(1, 1, 2, -1, -3) for _ in x.shape])),
        OneNode("Expand", draw.values(draw.broadcasting_to(x.shape), x.dtype.type), ints(*x.shape)),
        OneNode("Tile", x, ints(*[draw.between(1, 2) for _ in x.shape])),
        OneNode("Concat", x, np.take(x, [0], axis), x, axis=axis),
    )


def pad(draw):
    x = draw.tensor(NUMBERS)
    pads = ints(*[draw.between(0, min(size - 1, 3)) for size in x.shape * 2])
    return OneNode("Pad", x, pads, mode=draw.one_of("constant", "reflect", "edge", "wrap"))


def quantization(draw):
    shape, dtype = draw.shape(), draw.one_of(np.int8, np.uint8)
    axis = draw.axis(shape)
    scales, zeros = np.float32(2.0 ** draw.rng.integers(-2, 2, shape[axis])), draw.values([shape[axis]], dtype)
    op, x = draw.one_of(("QuantizeLinear", draw.values(shape)), ("DequantizeLinear", draw.values(shape, dtype)))
    return OneNode(op, x, scales, zeros, axis=axis)


def window(draw, kernel):
    return {"strides": [draw.between(1, 3) for _ in kernel], "pads": [draw.between(0, size - 1) for size in kernel * 2]}


def pool(draw):
    kernel = [draw.between(1, 4) for _ in range(draw.between(1, 3))]
    op, dtype = draw.one_of(*[("MaxPool", each) for each in [*REALS, np.uint8]], ("AveragePool", np.float32))
    x = draw.values([draw.between(1, 2), draw.one_of(1, 2, 3, 20), *[draw.between(4, 14) for _ in kernel]], dtype)
    return OneNode(op, x, kernel_shape=kernel, **window(draw, kernel))


def convolution(draw):
    kernel, groups = [draw.between(1, 3) for _ in range(draw.between(1, 3))], draw.one_of(1, 1, 2, 5)
    inputs, outputs = draw.one_of(1, 2, 17), draw.one_of(1, 3, 17)
    x = draw.values([draw.between(1, 2), groups * inputs, *[draw.between(3, 9) for _ in kernel]])
    op, shape = draw.one_of(("Conv", [groups * outputs, inputs]), ("ConvTranspose", [groups * inputs, outputs]))
    bias = draw.values([groups * outputs])
    return OneNode(op, x, draw.values(shape + kernel), bias, group=groups, **window(draw, kernel))


KINDS = [
    *(variadic, binary, logical, division, where, cast, reduction, arg_extreme, scan, top_k, normalization, matmul),
    *(einsum, gather, gather_or_scatter_elements, movement, pad, quantization, pool, convolution),
]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_results_are_those_of_onnxruntime(kind):
    compared = 0
    for seed in SEEDS:
        node = kind(Draw(zlib.crc32(kind.__name__.encode()), seed))
        try:
            expected = node.on_onnxruntime()
        except (peer.NotImplemented, peer.InvalidGraph):  # It lacks many types.
            continue
        node.gives(*expected, rtol=1e-4, atol=1e-4)
        compared += 1
    assert compared >= len(SEEDS) / 2
