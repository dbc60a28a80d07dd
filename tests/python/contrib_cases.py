"""For each operator of com.microsoft, a node with random attributes, shapes and optional inputs."""

import ml_dtypes
import numpy as np

from one_node import OneNode

CASES = {}


def case(*names):
    def register(make):
        CASES.update(dict.fromkeys(names, make))
        return make

    return register


class Draw:
    def __init__(self, op, seed):
        self.op, self.random = op, np.random.default_rng([seed, *op.encode()])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high, *shape):
        """Both ends are included."""
        return self.random.integers(low, high + 1, shape) if shape else int(self.random.integers(low, high + 1))

    def maybe(self, value):
        return self.pick(None, value)

    def rarely(self, value):
        """For what one of the engines refuses, which would leave little to compare."""
        return self.pick(value, *[None] * 11)

    def flag(self):
        return self.pick(None, 0, 1, 1)

    def real(self, low, high):
        return self.maybe(float(self.random.uniform(low, high)))

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def scale(self, *shape):
        return np.asarray(self.random.uniform(0.02, 0.09, shape), np.float32)

    def levels(self, dtype, *shape):
        """Small enough that ONNX Runtime's 16-bit sums do not saturate."""
        return np.asarray(self.random.integers(*((0, 120) if dtype == np.uint8 else (-60, 60)), shape), dtype)

    def operand(self, dtype, *shape):
        return self.levels(dtype, *shape), *self.quantization(dtype)

    def quantization(self, dtype):
        return self.scale(), self.levels(dtype)

    def byte_type(self):
        return self.pick(np.uint8, np.int8)

    def node(self, *inputs, outputs=1, **attributes):
        inputs = list(inputs)
        while inputs[-1] is None:
            inputs.pop()
        return OneNode(f"com.microsoft.{self.op}", *inputs, outputs=outputs, **attributes)


def key_mask(draw, batch, queries, keys):
    ends, visible = draw.between(1, keys, batch), draw.between(0, 1, batch, queries, keys)
    starts = draw.between(0, keys, batch) % ends
    lists = ends, np.concatenate([ends, starts]), np.concatenate([ends, np.zeros(2 * batch + 2)])
    return draw.maybe(np.int32(draw.pick(*lists, visible[:, 0], visible)))


def score_settings(draw):
    return {"scale": draw.real(-1, 1), "mask_filter_value": draw.real(-3, -1), "unidirectional": draw.flag()}


@case("Attention")
def attention(draw):
    batch, heads, length, past = draw.between(1, 2), draw.between(1, 3), draw.between(1, 4), draw.pick(0, 0, 3)
    sizes = draw.maybe([heads * 4, heads * 4, heads * draw.pick(4, 6)])
    width = sum(sizes or [heads * 12])
    bias = draw.floats(draw.pick(1, batch), draw.pick(1, heads), length, length + past)
    return draw.node(
        draw.floats(batch, length, 5),
        draw.floats(5, width) / 2,
        draw.floats(width),
        key_mask(draw, batch, length, length + past),
        draw.floats(2, batch, heads, past, 4) if past else None,
        draw.maybe(bias),
        outputs=2 if past else 1,
        num_heads=heads,
        qkv_hidden_sizes=sizes,
        do_rotary=draw.rarely(1),
        rotary_embedding_dim=draw.rarely(32),
        past_present_share_buffer=draw.rarely(1),
        **score_settings(draw),
    )


@case("MultiHeadAttention")
def multi_head_attention(draw):
    batch, heads, queries, past = draw.between(1, 2), draw.between(1, 3), draw.between(1, 4), draw.pick(0, 0, 3)
    keys, value_size = draw.pick(queries, draw.between(1, 6)), draw.pick(4, 4, 6)
    is_split = draw.pick(True, False, False)
    shapes = [(batch, heads, keys, size) if is_split else (batch, keys, heads * size) for size in (4, value_size)]
    return draw.node(
        draw.floats(batch, queries, heads * 4),
        *(draw.floats(*shape) for shape in shapes),
        draw.maybe(draw.floats(heads * (8 + value_size))),
        key_mask(draw, batch, queries, keys + past),
        draw.maybe(draw.floats(draw.pick(1, batch), draw.pick(1, heads), queries, keys + past)),
        *(draw.floats(batch, heads, past, size) if past else None for size in (4, value_size)),
        outputs=draw.pick(3, 4) if past else 1 if is_split else draw.pick(1, 3, 4),
        num_heads=heads,
        **score_settings(draw),
    )


@case("GroupQueryAttention")
def group_query_attention(draw):
    shared, size = draw.between(1, 2), 32
    heads = shared * draw.between(1, 2)
    new, past = draw.pick((5, [0, 0]), (5, [0, -2]), (1, [0]), (1, [6, 3]), (1, [4]), (3, [4]))  # Below 0 is padding.
    batch, total = len(past), max(past) + new
    parts = [draw.floats(batch, new, count * size) for count in (heads, shared, shared)]
    filled = np.arange(max(past))[:, None] < np.reshape(past, (-1, 1, 1, 1))
    rotates, pairs, causal = draw.flag(), draw.pick(8, 16), draw.pick(None, 1, 0)
    scores = draw.pick(None, None, 0, 1, 2)
    return draw.node(
        *draw.pick(parts, [np.concatenate(parts, 2), None, None]),
        *(draw.floats(batch, shared, max(past), size) * filled for _ in range(2)),
        np.int32(past) + new - 1,
        np.int32(total),
        *(draw.floats(20, pairs) / 2 if rotates else None for _ in range(2)),
        draw.maybe(draw.between(0, 9, batch, 1) + np.arange(new)) if rotates else None,
        draw.maybe(draw.floats(draw.pick(1, batch), draw.pick(1, heads), new, total)),
        draw.maybe(draw.floats(heads)),
        None,
        None,
        *(draw.rarely([draw.floats(size), draw.floats(size)]) or []),
        outputs=4 if scores else 3,
        num_heads=heads,
        kv_num_heads=shared,
        causal=causal,
        do_rotary=rotates,
        rotary_interleaved=draw.flag(),
        local_window_size=draw.pick(None, -1, 0, 1, 3) if causal != 0 else None,
        scale=draw.real(-0.3, 0.3),
        softcap=draw.real(-1, 3),
        smooth_softmax=draw.pick(None, -1, 0, 1),
        qk_norm_epsilon=draw.real(0.1, 1),
        qk_output=scores,
    )


@case("RotaryEmbedding")
def rotary_embedding(draw):
    batch, heads, length, size = draw.between(1, 2), draw.between(1, 3), draw.between(1, 4), 8
    rotated = draw.pick(None, 0, 4, 8)
    pairs = draw.pick(size // 2, (rotated or draw.pick(4, size)) // 2)
    return draw.node(
        draw.pick(draw.floats(batch, length, heads * size), draw.floats(batch, heads, length, size)),
        draw.pick(draw.between(0, 4, 1), draw.between(0, 8, batch, length)),
        draw.floats(9, pairs),
        draw.floats(9, pairs),
        interleaved=draw.flag(),
        num_heads=draw.pick(None, heads, heads),
        rotary_embedding_dim=rotated,
        scale=draw.pick(None, 1.0, 0.5),
        is_packed_batching=draw.rarely(1),
    )


@case("EmbedLayerNormalization")
def embed_layer_normalization(draw):
    batch, length, has_segments = draw.between(1, 3), draw.between(1, 4), draw.pick(False, True)
    return draw.node(
        np.int32(draw.between(0, 8, batch, length)),
        np.int32(draw.between(0, 1, batch, length)) if has_segments else None,
        draw.floats(9, 8),
        draw.floats(6, 8),
        draw.floats(2, 8) if has_segments else None,
        *draw.floats(2, 8),
        draw.maybe(np.int32(draw.between(0, 1, batch, length))),
        draw.maybe(np.int32(draw.between(0, 5, draw.pick(1, batch), length))),
        outputs=draw.between(2, 3),
        epsilon=draw.real(0.1, 1),
        mask_index_type=draw.pick(None, 0, 1),
    )


@case("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_normalization(draw):
    skip = draw.floats(*draw.pick((2, 3, 8), (1, 3, 8), (3, 8)))
    offsets = [draw.maybe(draw.floats(8)) for _ in range(1 if "Simplified" in draw.op else 2)]
    return draw.node(draw.floats(2, 3, 8), skip, draw.floats(8), *offsets, epsilon=draw.real(0.1, 1))


@case("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def gelu(draw):
    bias = {"BiasGelu": draw.floats(8), "FastGelu": draw.maybe(draw.floats(8))}.get(draw.op)
    return draw.node(draw.floats(3, 8) * 2, bias, alpha=draw.real(-2, 2) if draw.op == "QuickGelu" else None)


@case("FusedMatMul")
def fused_matmul(draw):
    operands = [draw.floats(*[3] * draw.pick(1, 2, 3, 3, 4, 4)) for _ in range(2)]
    # With a vector on the right, ONNX Runtime gives the left operand a new shape where it should transpose it.
    flags = {"transA": draw.flag() if operands[1].ndim > 1 else None, "transB": draw.flag()}
    flags |= {name: draw.pick(None, 0, 0, 1) for name in ("transBatchA", "transBatchB")}
    return draw.node(*operands, alpha=draw.real(-2, 2), **flags)


def window_settings(draw, rank):
    kernel, auto_pad = draw.between(1, 3, rank), draw.pick(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = draw.between(0, 2, 2 * rank) % np.tile(kernel, 2)
    return {
        "kernel_shape": kernel.tolist(),
        "strides": draw.maybe(draw.between(1, 3, rank).tolist()),
        "auto_pad": auto_pad,
        "pads": draw.maybe(pads.tolist()) if auto_pad in (None, "NOTSET") else None,
    }


@case("FusedConv")
def fused_conv(draw):
    groups, window = draw.pick(1, 2), window_settings(draw, 2)
    activation, parameters = draw.pick(
        (None, None),
        *((name, None) for name in ("Relu", "Tanh", "Sigmoid")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 0.5]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    return draw.node(
        draw.floats(2, 4, 7, 8),
        draw.floats(6, 4 // groups, *window["kernel_shape"]),
        draw.maybe(draw.floats(6)),
        activation=activation,
        activation_params=parameters,
        group=groups,
        dilations=draw.maybe(draw.between(1, 2, 2).tolist()),
        **window,
    )


@case("QuantizeLinear", "DequantizeLinear")
def quantization(draw):
    dtype, axis = draw.byte_type(), draw.pick(None, 0, 1, 2, -1)
    each = [] if axis is None else [3]
    x = draw.floats(3, 3, 3) * 3 if draw.op == "QuantizeLinear" else draw.levels(dtype, 3, 3, 3)
    return draw.node(x, draw.scale(*each), draw.maybe(draw.levels(dtype, *each)), axis=axis)


@case("QLinearAdd", "QLinearMul")
def qlinear_binary(draw):
    dtype = draw.byte_type()
    parts = [draw.operand(dtype, *draw.pick((2, 3, 4), (3, 1), (4,), ())) for _ in range(2)]
    return draw.node(*parts[0], *parts[1], *draw.quantization(dtype))


@case("QLinearLeakyRelu", "QLinearSigmoid")
def qlinear_unary(draw):
    dtype, alpha = draw.byte_type(), draw.real(-1, 2) if draw.op == "QLinearLeakyRelu" else None
    x, scale, zero = draw.operand(dtype, 3, 20)
    return draw.node(x, scale, draw.maybe(zero), *draw.quantization(dtype), alpha=alpha)


@case("QLinearAveragePool", "QLinearGlobalAveragePool")
def qlinear_pool(draw):
    dtype, rank = draw.byte_type(), draw.between(1, 3)
    settings = {"channels_last": draw.flag()}
    if draw.op == "QLinearAveragePool":
        settings |= window_settings(draw, rank) | {"ceil_mode": draw.flag(), "count_include_pad": draw.flag()}
    return draw.node(*draw.operand(dtype, 2, *draw.between(3, 7, rank + 1)), *draw.quantization(dtype), **settings)


@case("QLinearConcat")
def qlinear_concat(draw):
    dtype = draw.byte_type()
    parts = [value for _ in range(draw.between(1, 3)) for value in draw.operand(dtype, 2, 3, 4)]
    return draw.node(*draw.quantization(dtype), *parts, axis=draw.between(-3, 2))


@case("QLinearSoftmax")
def qlinear_softmax(draw):
    dtype = draw.byte_type()
    output = np.float32(1 / 256), dtype(0 if dtype == np.uint8 else -128)
    node = draw.node(*draw.operand(dtype, 2, 3, 4), *output, axis=draw.maybe(draw.between(-3, 2)))
    node.node.attribute.add(name="opset", type="INT", i=draw.pick(1, 11, 13, 21))
    return node


@case("QLinearWhere")
def qlinear_where(draw):
    dtype = draw.byte_type()
    x, y = (draw.operand(dtype, *draw.pick((3, 4), (3, 1), (4,))) for _ in range(2))
    return draw.node(draw.floats(3, 4) > 0, *x, *y, *draw.quantization(dtype))


@case("QGemm")
def qgemm(draw):
    dtype, each = draw.byte_type(), draw.pick([], [4])
    return draw.node(
        *draw.operand(dtype, 4, 4),
        draw.levels(np.int8, 4, 4),
        draw.scale(*each),
        draw.levels(np.int8, *each),
        draw.maybe(np.int32(draw.between(-999, 999, *draw.pick((4,), (4, 1), (4, 4), (1,))))),
        *draw.pick([], [draw.scale() * 9, draw.levels(dtype)]),
        alpha=draw.real(0.2, 2),
        transA=draw.flag(),
        transB=draw.flag(),
    )


@case("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def matmul_to_float(draw):
    dtype, each, shape = draw.byte_type(), draw.pick([], [1], [4]), draw.pick((3, 5), (2, 3, 5))
    b, scale, zero = draw.levels(dtype, 5, 4) // 2, draw.scale(*each), draw.maybe(draw.levels(dtype, *each))
    bias = draw.maybe(draw.floats(4))
    if draw.op == "DynamicQuantizeMatMul":
        return draw.node(draw.floats(*shape), b, scale, zero, bias)
    a, a_scale, a_zero = draw.operand(np.uint8, *shape)
    return draw.node(a, b, a_scale, scale, draw.maybe(a_zero), zero, bias)


@case("MatMulNBits")
def matmul_n_bits(draw):
    bits, block, depth, cols = draw.pick(2, 4, 8), draw.pick(16, 32, 64), draw.between(20, 100), draw.between(1, 9)
    blocks = -(-depth // block)
    return draw.node(
        draw.floats(draw.between(1, 5), depth),
        np.uint8(draw.between(0, 255, cols, blocks, block * bits // 8)),
        draw.floats(cols, blocks) / 2**bits,
        draw.maybe(np.uint8(draw.between(0, 255, cols, -(-blocks * bits // 8)))),
        None,
        draw.maybe(draw.floats(cols)),
        K=depth,
        N=cols,
        bits=draw.maybe(4) if bits == 4 else bits,
        block_size=block,
        # The higher levels allow rounding, which each engine does in its own way.
        accuracy_level=draw.pick(None, 0, 1),
        weight_prepacked=draw.rarely(1),
    )


@case("GatherBlockQuantized")
def gather_block_quantized(draw):
    dtype, block = draw.pick(np.uint8, ml_dtypes.int4, ml_dtypes.uint4), draw.pick(None, 16, 32)
    is_packed = dtype == np.uint8
    bits, axis = (draw.pick(None, 2, 4, 8), -1) if is_packed else (draw.maybe(4), draw.pick(None, 0, 1, -1))
    shape, blocks = [4, 34, 64], [4, 34, 64]
    blocks[1 if axis is None else axis] = -(-shape[1 if axis is None else axis] // (block or 128))
    scales, per_byte = draw.floats(*blocks), 8 // (bits or 4) if is_packed else 1
    shape[-1], blocks[-1] = shape[-1] // per_byte, -(-blocks[-1] // per_byte)
    table, zeros = (np.uint8(draw.between(0, 255, *sizes)).astype(dtype) for sizes in (shape, blocks))
    settings = {"bits": bits, "block_size": block, "gather_axis": draw.maybe(0 if is_packed else draw.between(-3, 2))}
    return draw.node(table, draw.between(-4, 3, 2, 2), scales, draw.maybe(zeros), quantize_axis=axis, **settings)


@case("Tokenizer")
def tokenizer(draw):
    texts = np.array(["".join(draw.pick(*"abñ ,.") for _ in range(draw.between(0, 12))) for _ in range(4)], object)
    rule = draw.pick(
        {"tokenexp": draw.pick("[a-z]+", "a|ab", ".")}, {"separators": draw.pick([" "], [",", "[.]"], [""])}
    )
    settings = {"mark": draw.between(0, 1), "mincharnum": draw.between(1, 3), "pad_value": draw.pick("#", "<pad>")}
    return draw.node(draw.pick(texts, texts.reshape(2, 2)), **rule, **settings)
