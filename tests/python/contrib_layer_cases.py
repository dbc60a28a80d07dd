"""More random nodes of com.microsoft: recurrent and routed layers, quantized layers, and the standard's forerunners."""

import numpy as np

from contrib_cases import case, key_mask, score_settings

UPDATE_RULES = [None, "linear", "gated", "delta", "gated_delta"]


def window(draw):
    return {
        "kernel_shape": [2, 3],
        "strides": draw.maybe([2, 1]),
        "dilations": draw.maybe([1, 2]),
        **draw.pick({}, {"pads": [1, 0, 0, 1]}, {"auto_pad": "VALID"}),
    }


@case("FusedGemm")
def fused_gemm(draw):
    flips_a, flips_b = draw.flag(), draw.flag()
    plain = dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], "")
    parameters = plain | dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], "alpha") | {"Selu": "alpha gamma"}
    parameters |= dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], "alpha beta")
    name = draw.pick(*parameters)
    return draw.node(
        draw.floats(*((4, 3) if flips_a else (3, 4))),
        draw.floats(*((5, 4) if flips_b else (4, 5))),
        draw.maybe(draw.floats(5)),
        transA=flips_a,
        transB=flips_b,
        alpha=draw.real(-1, 1),
        beta=draw.real(-1, 1),
        activation=name,
        **{f"activation_{each}": float(draw.random.uniform(0.1, 1)) for each in parameters[name].split()},
    )


@case("TransposeMatMul")
def transpose_matmul(draw):
    return draw.node(
        draw.floats(2, 3, 3), draw.floats(3, 3), transA=draw.flag(), transB=draw.flag(), alpha=draw.real(-2, 2)
    )


@case("GatedAdd")
def gated_add(draw):
    return draw.node(draw.floats(2, 3, 4), draw.floats(2, 3, 4), draw.floats(2, 3, 1))


@case("ScaledSiLU")
def scaled_silu(draw):
    return draw.node(draw.floats(2, 5), draw.maybe(draw.scale() * 20), alpha=draw.real(-2, 2))


@case("GatedRMSNorm")
def gated_rms_norm(draw):
    settings = {"activation": draw.pick(None, "silu", "swish", "sigmoid"), "epsilon": draw.real(0.01, 0.1)}
    return draw.node(draw.floats(2, 3, 8), draw.floats(draw.pick(4, 8)), draw.floats(2, 3, 8), **settings)


@case("LinearAttentionGate")
def linear_attention_gate(draw):
    rates = draw.maybe(draw.floats(2, 3, 4))
    return draw.node(draw.floats(2, 3, 4), draw.floats(4), draw.floats(4), rates, outputs=1 if rates is None else 2)


@case("CausalConvWithState")
def causal_conv_with_state(draw):
    taps, dilation, length, is_last = draw.between(2, 4), draw.pick(None, 1, 2), draw.between(1, 6), draw.flag()
    channels, kept = draw.pick((6,), (2, 3)), (taps - 1) * (dilation or 1)
    x, past = (draw.floats(2, size, *channels) if is_last else draw.floats(2, 6, size) for size in (length, kept))
    return draw.node(
        x,
        draw.floats(6, 1, taps),
        draw.maybe(draw.floats(6)),
        draw.maybe(past),
        outputs=2,
        activation=draw.pick(None, "none", "silu", "swish"),
        dilation=dilation,
        channels_last=is_last,
        ndim=draw.maybe(1),
        state_window=draw.rarely(1),
    )


@case("LinearAttention")
def linear_attention(draw):
    query_heads, key_heads, heads = draw.pick((2, 2, 2), (4, 2, 2), (2, 2, 4), (2, 4, 4))
    rule, length = draw.pick(*UPDATE_RULES), draw.between(1, 5)
    decay = -abs(draw.floats(2, length, heads * draw.pick(1, 4)))
    return draw.node(
        draw.floats(2, length, query_heads * 4),
        draw.floats(2, length, key_heads * 4) / 3,
        draw.floats(2, length, heads * 3),
        draw.maybe(draw.floats(2, heads, 4, 3)),
        decay if "gated" in (rule or "gated") else None,
        draw.scale(2, length, draw.pick(1, heads)) * 10 if "delta" in (rule or "delta") else None,
        outputs=2,
        q_num_heads=query_heads,
        kv_num_heads=heads,
        update_rule=rule,
        scale=draw.real(0.1, 1),
        chunk_size=draw.maybe(16),
        state_window=draw.rarely(1),
    )


@case("GatedDeltaNet")
def gated_delta_net(draw):
    rule, heads, tokens = draw.pick(*UPDATE_RULES), draw.pick(2, 4), draw.pick((2, 3), (6,))
    is_gated, has_rates = "gated" in (rule or "gated"), "delta" in (rule or "delta")
    activation = draw.pick(None, "none", "softplus", "qwen", "sigmoid", "kda") if is_gated else None
    has_parameters, per_key = activation not in (None, "none"), draw.pick((), (4,))
    return draw.node(
        draw.floats(*tokens, 2, 4),
        draw.floats(*tokens, 2, 4) / 3,
        draw.floats(*tokens, heads, 3),
        None,
        -abs(draw.floats(*tokens, heads, *per_key)) if is_gated else None,
        draw.scale(*tokens, heads) * 10 if has_rates else None,
        draw.floats(2, heads, 3, 4),
        draw.floats(heads) if has_parameters else None,
        draw.floats(heads, *per_key) if has_parameters else None,
        outputs=2,
        update_rule=rule,
        gate_activation=activation,
        gate_lower_bound=draw.real(-4, -1),
        beta_activation=draw.pick(None, "none", "sigmoid") if has_rates else None,
        qk_l2_norm=draw.flag(),
        scale=draw.real(0.1, 1),
        chunk_size=draw.maybe(32),
        state_update_capacity=draw.rarely(1),
    )


@case("MRotaryEmbedding")
def multimodal_rotary_embedding(draw):
    size, is_partial = draw.pick(12, 16), draw.pick(True, False)
    return draw.node(
        draw.floats(*draw.pick((2, 3, 2 * size), (2, 2, 3, size))),
        draw.between(0, 8, 3, 2, 3),
        *(draw.floats(9, 6 if is_partial else size // 2) for _ in range(2)),
        mrope_section=draw.pick([2, 2, 2], [3, 2, 1], [6, 0, 0]) if is_partial or size == 12 else [4, 2, 2],
        mrope_layout=draw.flag(),
        interleaved=draw.flag(),
        num_heads=2 if is_partial else draw.maybe(2),
        rotary_embedding_dim=12 if is_partial else None,
        scale=draw.real(0.5, 2),
        is_packed_batching=draw.rarely(1),
    )


@case("QMoE")
def quantized_mixture_of_experts(draw):
    bits, block = draw.pick(None, 2, 4, 8), draw.pick(None, 16, 32)
    hidden, width = (64, 32) if block else draw.pick((64, 32), (24, 8))
    block = None if bits == 8 else block  # ONNX Runtime would round its activations to bytes.
    in_byte, has_zeros = 8 // (bits or 4), draw.flag()

    def layer(outputs, inputs):
        blocks = (inputs // block,) if block else ()
        zeros = (outputs, -(-blocks[0] // in_byte)) if block else (outputs // in_byte,)
        return (
            np.uint8(draw.between(0, 255, 5, outputs, inputs // in_byte)),
            draw.scale(5, outputs, *blocks) * 4 / 2 ** (bits or 4),
            draw.maybe(draw.floats(5, outputs)),
            np.uint8(draw.between(0, 255, 5, *zeros)) if has_zeros else None,
        )

    (*up, up_zeros), (*down, down_zeros) = layer(2 * width, hidden), layer(hidden, width)
    return draw.node(
        draw.floats(*draw.pick((6,), (2, 3)), hidden),
        draw.floats(6, 5),
        *up,
        *down,
        *[None] * 3,
        up_zeros,
        down_zeros,
        None,
        draw.pick(None, None, draw.scale(6, 5)),
        k=draw.pick(None, 1, 2, 3),
        activation_type="swiglu",
        swiglu_fusion=1,
        activation_alpha=draw.real(1, 2),
        activation_beta=draw.real(0, 1),
        swiglu_limit=draw.real(0.5, 2),
        normalize_routing_weights=draw.pick(None, 0, 1, 1),
        expert_weight_bits=bits,
        fc1_expert_weight_bits=draw.maybe(bits),
        fc2_expert_weight_bits=draw.maybe(bits),
        block_size=block,
        accuracy_level=draw.pick(None, 0, 1),
    )


@case("MoE")
def mixture_of_experts(draw):
    activation, shape = draw.pick(None, "relu", "gelu", "silu", "identity", "swiglu"), draw.pick((6, 8), (2, 3, 8))
    width = 8 if activation == "swiglu" else 4
    swiglu = {
        "activation_alpha": draw.real(1, 2),
        "activation_beta": draw.real(0, 1),
        "swiglu_limit": draw.real(0.5, 2),
    }
    return draw.node(
        draw.floats(*shape),
        draw.floats(6, 5),
        draw.floats(5, width, 8) / 2,
        draw.maybe(draw.floats(5, width)),
        draw.floats(5, 8, 4) / 2,
        draw.maybe(draw.floats(5, 8)),
        k=draw.pick(None, 1, 2, 3),
        activation_type=activation,
        normalize_routing_weights=draw.flag(),
        **(swiglu | {"swiglu_fusion": 1} if activation == "swiglu" else {}),
    )


@case("QAttention")
def quantized_attention(draw):
    batch, heads, length, past = draw.between(1, 2), draw.between(1, 2), draw.between(1, 4), draw.pick(0, 0, 3)
    dtype, columns = draw.byte_type(), draw.pick((), (heads * 12,))
    return draw.node(
        draw.levels(np.uint8, batch, length, 5),
        draw.levels(dtype, 5, heads * 12),
        draw.floats(heads * 12),
        draw.scale() / 8,
        draw.scale(*columns) / 2,
        key_mask(draw, batch, length, length + past),
        draw.maybe(draw.levels(np.uint8)),
        draw.maybe(draw.levels(dtype, *columns)),
        draw.floats(2, batch, heads, past, 4) if past else None,
        outputs=2 if past else 1,
        num_heads=heads,
        do_rotary=draw.rarely(1),
        past_present_share_buffer=draw.rarely(1),
        **score_settings(draw),
    )


@case("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(draw):
    has_segments, dtype = draw.pick(True, False), draw.byte_type()
    tables = [draw.operand(dtype, *shape) for shape in [(9, 8), (5, 8), (2, 8), (8,), (8,)]]
    tables[2] = tables[2] if has_segments else (None, None, None)
    values, scales, zeros = zip(*tables, strict=True)
    mask = np.int32(np.arange(4) < draw.between(1, 4, 2, 1))
    return draw.node(
        np.int32(draw.between(0, 8, 2, 4)),
        np.int32(draw.between(0, 1, 2, 4)) if has_segments else None,
        *values,
        draw.maybe(mask),
        *scales,
        *zeros,
        outputs=2,
        epsilon=draw.real(0.01, 0.1),
    )


@case("NhwcMaxPool")
def channels_last_max_pool(draw):
    return draw.node(draw.levels(draw.byte_type(), 2, 6, 7, 3), ceil_mode=draw.flag(), **window(draw))


@case("QLinearConv")
def quantized_conv(draw):
    dtype, is_last, groups = draw.byte_type(), draw.flag(), draw.pick(None, 2)
    return draw.node(
        *draw.operand(dtype, *((2, 6, 7, 4) if is_last else (2, 4, 6, 7))),
        draw.levels(np.int8, 6, 4 // (groups or 1), 2, 3),
        draw.scale(*draw.pick((), (6,))) / 8,
        np.int8(0),
        *draw.quantization(dtype),
        draw.maybe(np.int32(draw.between(-99, 99, 6))),
        channels_last=is_last,
        group=groups,
        **window(draw),
    )


@case("MatMulBnb4")
def bitsandbytes_matmul(draw):
    depth, cols, block, flips = draw.pick(16, 21, 64), draw.between(1, 5), draw.pick(16, 32), draw.maybe(1)
    return draw.node(
        draw.floats(2, 3, depth),
        np.uint8(draw.between(0, 255, (depth * cols + 1) // 2)),
        draw.scale(-(-depth * cols // block)) * 10,
        K=depth,
        N=cols,
        block_size=block,
        quant_type=draw.between(0, 1),
        transB=flips,
        training_mode=draw.flag(),
    )


@case("CDist")
def distances(draw):
    dtype = draw.pick(np.float32, np.float64)
    return draw.node(
        dtype(draw.floats(3, 4)), dtype(draw.floats(5, 4)), metric=draw.pick(None, "sqeuclidean", "euclidean")
    )


@case("ExpandDims")
def expand_dims(draw):
    return draw.node(draw.floats(2, 3), np.int32(draw.between(-3, 2)))


@case("GatherND")
def gather_nd(draw):
    return draw.node(draw.floats(3, 3, 2), draw.pick(np.int32, np.int64)(draw.between(0, 2, 4, draw.between(1, 2))))


@case("GridSample")
def grid_sample(draw):
    return draw.node(
        draw.floats(2, 3, 4, 5),
        draw.floats(2, 3, 2, 2),
        mode=draw.pick(None, "bilinear", "nearest", "bicubic"),
        padding_mode=draw.pick(None, "zeros", "border", "reflection"),
        align_corners=draw.flag(),
    )


@case("MatMulInteger16")
def matmul_integer_16(draw):
    return draw.node(np.int16(draw.between(-9999, 9999, 2, 3, 4)), np.int16(draw.between(-9999, 9999, 4, 5)))


@case("Pad")
def pad(draw):
    pads = draw.between(0, 2, *draw.pick((4,), (1, 4)))
    return draw.node(
        draw.floats(3, 4), pads, draw.maybe(draw.floats(1)), mode=draw.pick(None, "constant", "edge", "reflect")
    )


@case("Range")
def steps(draw):
    dtype = draw.pick(np.int16, np.int32, np.int64, np.float32, np.float64)
    return draw.node(dtype(draw.between(-3, 3)), dtype(draw.between(-9, 9)), draw.maybe(dtype(draw.pick(-2, 3))))


@case("Trilu")
def triangle(draw):
    return draw.node(draw.floats(2, 3, 4), draw.maybe(np.int64(draw.between(-2, 2))), upper=draw.flag())


@case("UnfoldTensor")
def unfold(draw):
    return draw.node(
        draw.floats(3, 4, 5), dim=draw.pick(None, 0, 1, -1), size=draw.between(1, 3), step=draw.pick(None, 1, 2)
    )


@case("Unique")
def unique(draw):
    return draw.node(np.float32(draw.between(0, 4, 9)), outputs=3)
