"""The operators that quantizers and exporters of language models write, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from one_node import OneNode, assert_same, ints, normal, run_on_onnxruntime, uniform_integers

MS = "com.microsoft."


def random_bytes(*shape):
    return uniform_integers(0, 256, *shape, dtype=np.uint8)


def matmul_n_bits(a, bits, block_size, zeros=None, indices=None, cols=24, **attributes):
    depth = a.shape[-1]
    blocks = -(-depth // block_size)
    levels = random_bytes(cols, blocks, block_size * bits // 8)
    scales = normal(cols, blocks, dtype=a.dtype) / 2**bits
    zeros = {"packed": random_bytes(cols, -(-blocks * bits // 8)), "float": normal(cols, blocks) + 8}.get(zeros)
    sizes = {"K": depth, "N": cols, "bits": bits, "block_size": block_size}
    bias = normal(cols, dtype=a.dtype)
    return OneNode(MS + "MatMulNBits", a, levels, scales, zeros, indices, bias, **sizes, **attributes)


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("block_size", [16, 32, 64, 128, 256])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits(bits, block_size, zeros):
    for rows in (1, 7):
        matmul_n_bits(normal(rows, 300), bits, block_size, zeros).matches_onnxruntime(atol=1e-4)


def test_matmul_n_bits_with_float_zero_points_or_shuffled_blocks():
    matmul_n_bits(normal(3, 64), 4, 16, "float").matches_onnxruntime()
    shuffled = np.arange(64, dtype=np.int32) % 4
    matmul_n_bits(normal(3, 64), 4, 16, None, shuffled).matches_onnxruntime()
    # ONNX Runtime misreads packed zero points when there are indices, even ones that change nothing.
    expected = matmul_n_bits(normal(3, 64), 4, 16, "packed").on_onnxruntime()
    matmul_n_bits(normal(3, 64), 4, 16, "packed", np.sort(shuffled)).gives(*expected)


def test_matmul_n_bits_in_float16():
    matmul_n_bits(normal(3, 64, dtype=np.float16), 4, 32).matches_onnxruntime(rtol=2e-3, atol=2e-3)


def test_accuracy_level_4_rounds_no_more_than_onnxruntime_does():
    (exact,) = matmul_n_bits(normal(9, 512), 4, 32).on_onnxruntime()
    node = matmul_n_bits(normal(9, 512), 4, 32, accuracy_level=4)
    weights = list(node.feed)[1:]
    theirs = run_with_weights_on_onnxruntime(node, weights)
    assert 1e-4 < np.abs(node.run(weights)[0] - exact).mean() <= 1.1 * np.abs(theirs - exact).mean()


@pytest.mark.parametrize("accuracy_level", [0, 4])
@pytest.mark.parametrize(("block_size", "zeros"), [(16, None), (32, None), (32, "packed"), (128, "packed")])
@pytest.mark.parametrize("scale_type", [np.float16, np.float32])
def test_block_quantized_rows_are_the_same_among_any_number_of_others(scale_type, block_size, zeros, accuracy_level):
    """Whole numbers up to 127 are not rounded, whichever kernel takes them and however the scales are stored."""
    x = np.float32(random_bytes(50, 300)) % 100 - 50
    x[:, ::16] = 127
    node = matmul_n_bits(x, 4, block_size, zeros, accuracy_level=accuracy_level)
    node.feed["x2"] = np.float32(node.feed["x2"].astype(scale_type))
    (exact,) = node.run()
    for rows in (1, 3, 8, 13, 50):
        node.feed["x0"] = x[:rows]
        np.testing.assert_allclose(node.run(list(node.feed)[1:])[0], exact[:rows], atol=2e-6 * np.abs(exact).max())


def run_with_weights_on_onnxruntime(node, weights):
    return run_on_onnxruntime(node.model(weights, static=True), {"x0": node.feed["x0"]})[0]


def test_matmul_n_bits_names_an_array_of_the_wrong_size():
    node = matmul_n_bits(normal(1, 64), 4, 32)
    node.feed["x2"] = normal(24)
    with pytest.raises(ferrule.InvalidArgumentError, match="the scales must have 48 elements"):
        node.run()


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_gather_from_packed_blocks(bits, has_zeros):
    zeros = random_bytes(10, -(-3 * bits // 8)) if has_zeros else None
    inputs = random_bytes(10, 48 * bits // 8), ints(3, -1, 0, 3).reshape(2, 2), normal(10, 3), zeros
    OneNode(MS + "GatherBlockQuantized", *inputs, bits=bits, block_size=16).matches_onnxruntime()


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (2, 1), (0, 2)])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_gather_from_four_bit_blocks(dtype, gather_axis, quantize_axis):
    shape = [4, 40, 20]
    blocks = [-(-size // 16) if axis == quantize_axis else size for axis, size in enumerate(shape)]
    table, scales, zeros = random_bytes(*shape).astype(dtype), normal(*blocks), random_bytes(*blocks).astype(dtype)
    places = np.arange(shape[quantize_axis]) // 16
    whole = (np.float32(table) - np.float32(zeros).take(places, quantize_axis)) * scales.take(places, quantize_axis)
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    node = OneNode(MS + "GatherBlockQuantized", table, ints(3, 0), scales, zeros, block_size=16, **axes)
    node.gives(whole.take([3, 0], gather_axis))


def test_gather_from_blocks_refuses_an_index_out_of_range():
    node = OneNode(MS + "GatherBlockQuantized", random_bytes(10, 8), ints(10), normal(10, 1), block_size=16)
    with pytest.raises(ferrule.InvalidArgumentError, match="index 10 is out of range"):
        node.run()


def matches_with_tables(node, tables):
    """The width of a table of cosines must be known when the model is loaded."""
    expected = node.on_onnxruntime()
    for constants in ([name for name in tables if name in node.feed], list(node.feed)[1:]):
        assert_same(node.run(constants), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [ints(3), ints(0, 1, 2, 7, 5, 6).reshape(2, 3)])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((2, 3, 32), {}), ((2, 4, 3, 8), {}), ((2, 3, 32), {"num_heads": 2, "rotary_embedding_dim": 8})],
)
def test_rotary_embedding(shape, attributes, positions, interleaved):
    inputs = normal(*shape), positions, np.cos(normal(9, 4)), np.sin(normal(9, 4))
    matches_with_tables(OneNode(MS + "RotaryEmbedding", *inputs, interleaved=interleaved, **attributes), ["x2", "x3"])


def group_query_attention(new, past, packed=False, bias=False, sink=False, **attributes):
    """`past` has the length of each entry of the batch. The padding after those is 0."""
    batch, total = len(past), max(past) + new
    queries, keys, values = normal(batch, new, 64), normal(batch, new, 32), np.sin(normal(batch, new, 32))
    parts = [np.concatenate([queries, keys, values], 2), None, None] if packed else [queries, keys, values]
    filled = np.arange(max(past))[:, None] < np.reshape(past, (-1, 1, 1, 1))
    cache = normal(batch, 2, max(past), 16) * filled
    tables = [np.cos(normal(40, 8)), np.sin(normal(40, 8))] if attributes.get("do_rotary") else [None, None]
    extras = [None, normal(batch, 1, new, total) if bias else None, normal(4) if sink else None]
    inputs = *parts, cache, np.tanh(cache), np.int32(past) + new - 1, np.int32(total), *tables, *extras
    return OneNode(MS + "GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(("new", "past"), [(6, [0, 0]), (1, [9, 4]), (5, [7])])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"packed": True, "do_rotary": 1, "scale": 0.3},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 3},
        {"softcap": 1.5},
        {"bias": True},
        {"smooth_softmax": 1},
        {"sink": True},
    ],
    ids=str,
)
def test_group_query_attention(new, past, settings):
    matches_with_tables(group_query_attention(new, past, **settings), ["x7", "x8"])


def test_group_query_attention_updates_a_shared_buffer():
    node = group_query_attention(1, [9])
    expected = node.on_onnxruntime()
    feed = node.feed | {name: np.pad(node.feed[name], [(0, 0), (0, 0), (0, 7), (0, 0)]) for name in ("x3", "x4")}
    outputs = {"y0": np.empty_like(expected[0]), "y1": feed["x3"], "y2": feed["x4"]}
    ferrule.InferenceSession(node.model().SerializeToString()).run_into(outputs, feed)
    assert_same([outputs["y0"], feed["x3"][:, :, :10], feed["x4"][:, :, :10]], expected, rtol=1e-4, atol=1e-5)
