"""Seeds for the rewrites and the fused kernels, which models of one node do not reach."""

import random
import re
from collections.abc import Iterator

from onnx import parser

# Each capital letter is a size. `w = weights(...)` makes a constant from its shape, which a mutation can then change.
GRAPHS = [
    """(float[N, C, H, W] x) => (y) {
         w = weights(M, C, 3, 3)   s = weights(M)   p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>()
         a = Pad(x, p)   b = Conv(a, w)   c = BatchNormalization(b, s, s, s, s)   d = Relu(c)
         e = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(d)   y = Concat<axis = 1>(e, e) }""",
    """(float[N, C, H, W] x) => (y) {
         up = weights(M, C, 1, 1)   w = weights(M, 1, 3, 3)   down = weights(C, M, 1, 1)
         a = Conv(x, up)   b = HardSwish(a)   c = Conv<group = M, pads = [1, 1, 1, 1], dilations = [1, 1]>(b, w)
         d = Relu(c)   e = Conv<strides = [1, 1]>(d, down)   y = Add(e, x) }""",
    """(float[N, C, H, W] x) => (y) {
         w = weights(C, C, 1, 1)   v = weights(M, C, 1, 1)   t = weights(M, K, 2, 2)
         a = GlobalAveragePool(x)   b = Conv(a, w)   gate = Sigmoid(b)   c = Mul(x, gate)   d = Conv(c, v)
         e = ConvTranspose<strides = [2, 2]>(d, t)   y = Tanh(e) }""",
    """(float[N, H, C] x, float[N, 1, 1, H] mask) => (y) {
         wq = weights(C, K)   wk = weights(C, K)   wv = weights(C, K)   scale = weights()
         heads = Constant<value_ints = [0, 0, 1, K]>()
         q = MatMul(x, wq)   k = MatMul(x, wk)   v = MatMul(x, wv)
         q4 = Reshape(q, heads)   k4 = Reshape(k, heads)   v4 = Reshape(v, heads)
         qt = Transpose<perm = [0, 2, 1, 3]>(q4)   kt = Transpose<perm = [0, 2, 3, 1]>(k4)
         vt = Transpose<perm = [0, 2, 1, 3]>(v4)
         a = MatMul(qt, kt)   b = Div(a, scale)   c = Add(b, mask)   d = Softmax<axis = -1>(c)   y = MatMul(d, vt) }""",
    """(float[N, H, C] x) => (y) {
         w = weights(C, M)   s = weights(C)   bias = weights(M)   last = Constant<value_ints = [-1]>()
         one = Constant<value_float = 1.0>()   two = Constant<value_float = 2.0>()
         half = Constant<value_float = 0.5>()   root = Constant<value_float = 1.4142135>()
         mean = ReduceMean(x, last)   a = Sub(x, mean)   b = Pow(a, two)   c = ReduceMean(b, last)   d = Add(c, half)
         e = Sqrt(d)   f = Div(a, e)   g = Mul(f, s)   h = Add(g, s)   i = MatMul(h, w)   j = Add(i, bias)
         k = Div(j, root)   l = Erf(k)   m = Add(l, one)   n = Mul(j, m)   y = Mul(n, half) }""",
    """(uint8[N, C, H, W] x) => (y) {
         s = weights()   each = weights(M)   real = weights(M, C, 3, 3)   thin = weights(M, 1, 3, 3)
         z = Constant<value = uint8 {3}>()   levels = Cast<to = 3>(real)   few = Cast<to = 3>(thin)
         w = DequantizeLinear<axis = 0>(levels, each)   v = DequantizeLinear(few, s)
         a = DequantizeLinear(x, s, z)   b = Conv<pads = [1, 1, 1, 1]>(a, w)   c = QuantizeLinear(b, s, z)
         d = DequantizeLinear(c, s, z)   e = Conv<group = M, pads = [1, 1, 1, 1]>(d, v)   f = QuantizeLinear(e, s, z)
         g = DequantizeLinear(f, s, z)   h = Sigmoid(g)   y = QuantizeLinear(h, s, z) }""",
    """(float[N, H, C] x) => (y) {
         s = weights()   real = weights(C, M)   w = Cast<to = 3>(real)
         q, scale, zero = DynamicQuantizeLinear(x)   a = MatMulInteger(q, w, zero)   b = Cast<to = 1>(a)
         both = Mul(scale, s)   c = Mul(b, both)   y = Relu(c) }""",
    """(float[N, 32] x) => (y) {
         real = weights(32, M)   levels = Cast<to = 22>(real)   s = weights(2, M)
         w = DequantizeLinear<axis = 0, block_size = 16>(levels, s)   a = MatMul(x, w)   y = Gelu(a) }""",
    """(int64[N, H] x) => (y) {
         real = weights(K, C)   table = Cast<to = 10>(real)   other = weights(M, C)   w = Cast<to = 10>(other)
         a = Gather(table, x)   b = Flatten<axis = 2>(a)   c = Gemm<transB = 1>(b, w)   y = Softmax(c) }""",
    """(float[?, C, H] x) => (y) {
         start = Constant<value_ints = [1]>()   rest = Constant<value_ints = [-1]>()
         axis = Constant<value_ints = [2]>()
         shape = Shape(x)   sizes = Slice(shape, start, rest)   target = Concat<axis = 0>(rest, sizes)
         a = Slice(x, rest, start, axis, rest)   b = Transpose<perm = [0, 2, 1]>(a)   c = Reshape(b, target)
         d, e = Split<axis = 1, num_outputs = 2>(c)   f = Concat<axis = 1>(e, d)   y = ArgMax<axis = 1>(f) }""",
]
SIZES = [0, 1, 1, 2, 3, 5, 8, 17, 32]
VARIANTS = 40


def filled(weights: re.Match[str]) -> str:
    name, sizes = weights.groups()
    shape = f"int64[{sizes.count(',') + bool(sizes)}] {{{sizes}}}"
    return f"{name}_shape = Constant<value = {shape}>() {name} = ConstantOfShape<value = float[1] {{2}}>({name}_shape)"


def with_sizes(graph: str, chance: random.Random) -> str:
    sizes = {letter: str(chance.choice(SIZES)) for letter in "CHKMNW"}
    return re.sub(r"\b[A-Z]\b", lambda letter: sizes[letter[0]], re.sub(r"(\w+) = weights\((.*?)\)", filled, graph))


def fused_models() -> Iterator[bytes]:
    chance = random.Random(0)
    for graph in GRAPHS * VARIANTS:
        text = f'<ir_version: 10, opset_import: ["": 21]> seed {with_sizes(graph, chance)}'
        yield parser.parse_model(text).SerializeToString()
