"""The operators and attributes of opsets 28 and 29, beyond ONNX's own cases, against its reference."""

import numpy as np
import onnx
import pytest
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import ferrule
from one_node import OneNode, assert_same, floats, ints, normal, uniform_integers

WITH_CODEBOOKS = {f"gguf:{name}" for name in ["iq1_m", "iq1_s", "iq2_s", "iq2_xs", "iq2_xxs", "iq3_s", "iq3_xxs"]}


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_each_gguf_format_is_decoded_or_refused_by_name(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    data = uniform_integers(0, 255, 40 * size, dtype=np.uint8)
    node = OneNode("DequantizePacked", data, opset=29, format=name, shape=[20, 2 * elements])
    if name in WITH_CODEBOOKS:
        with pytest.raises(ferrule.UnsupportedError, match=name):
            node.run()
    else:
        with np.errstate(all="ignore"):
            node.matches_reference(rtol=1e-5, atol=0)


@pytest.mark.parametrize("word", [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32])
@pytest.mark.parametrize(
    "codes", [{"bits": 1}, {"bits": 7}, {"radix": 3, "group_size": 5}, {"radix": 7, "group_size": 22}]
)
def test_codes_are_packed_along_any_axis_and_come_back(word, codes):
    x = uniform_integers(0, codes.get("radix") or 2 ** codes["bits"], 2, 47, 3, dtype=np.uint8)
    packing = OneNode("Pack", x, opset=29, axis=1, output_type=word, **codes)
    packing.matches_reference()
    OneNode("Unpack", *packing.run(), np.int64(47), opset=29, axis=-2, **codes).gives(x)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(("rows", "depth", "cols"), [(1, 70, 600), (130, 33, 19), (3, 2000, 5)])
def test_grouped_matmul(transposed, rows, depth, cols):
    x, weights, bias, groups = (
        normal(rows, depth),
        normal(4, depth, cols),
        normal(4, cols),
        uniform_integers(0, 3, rows, 2),
    )
    stored = weights.transpose(0, 2, 1) if transposed else weights
    node = OneNode("GroupedMatMul", x, stored, np.int32(groups), bias, opset=29, transB=transposed)
    expected = np.float32(np.einsum("mk,mskn->msn", np.float64(x), weights[groups]) + bias[groups])
    node.gives(expected, atol=1e-3)
    assert node.run(["x1"], threads=1)[0].tobytes() == node.run(["x1"], threads=3)[0].tobytes()


@pytest.mark.parametrize("constants", [[], ["x1"]])
@pytest.mark.parametrize("group", [-1, 2])
def test_a_group_that_does_not_exist_is_refused(constants, group):
    with pytest.raises(ferrule.InvalidArgumentError, match=f"group {group} is chosen, but there are 2"):
        OneNode("GroupedMatMul", normal(1, 3), normal(2, 3, 4), ints(group)[None], opset=29).run(constants)


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize(("left", "right"), [(0, -1), (5, -1), (-1, 0), (-1, 9), (70, 33)])
@pytest.mark.parametrize(("queries", "keys", "past"), [(300, 300, 0), (1, 1, 300), (90, 20, 0), (30, 30, 280)])
def test_windows_of_attention(is_causal, left, right, queries, keys, past):
    q, k, v = normal(1, 4, queries, 8), normal(1, 2, past + keys, 8), normal(1, 2, past + keys, 6)
    distance = np.arange(past + keys) - (past + np.arange(queries)[:, None])
    visible = ((left < 0) | (distance >= -left)) & ((right < 0) | (distance <= right)) & (distance * is_causal <= 0)
    weights = np.exp(np.float64(q) @ k.repeat(2, 1).swapaxes(2, 3) / np.sqrt(8)) * visible
    expected = weights @ v.repeat(2, 1) / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    pasts = [None, k[:, :, :past], v[:, :, :past]] if past else []
    for dtype in (np.float32, np.float64):
        inputs = [None if x is None else x.astype(dtype) for x in (q, k[:, :, past:], v[:, :, past:], *pasts)]
        node = OneNode(
            "Attention", *inputs, opset=25, is_causal=is_causal, left_window_size=left, right_window_size=right
        )
        node.gives(expected.astype(dtype))


@pytest.mark.parametrize(("opset", "edge"), [(17, 4 / 46), (29, 0.08)])
def test_a_hamming_window_keeps_its_coefficients_when_it_is_written(cli, tmp_path, opset, edge):
    onnx.save(OneNode("HammingWindow", np.int64(4), opset=opset).model(), tmp_path / "in.onnx")
    cli.run("optimize", "in.onnx", "-o", "out.onnx", "--opset", 29)
    cli.run("build", "in.onnx", "-o", "out.engine")
    for name in ("in.onnx", "out.onnx", "out.engine"):
        (window,) = ferrule.InferenceSession(tmp_path / name).run(None, {"x0": np.array(4)})
        assert window[0] == pytest.approx(edge)


@pytest.mark.parametrize("type_name", ["FLOAT6E2M3", "FLOAT6E3M2"])
@pytest.mark.parametrize("is_raw", [False, True])
def test_six_bit_floats_are_read_and_written(tmp_path, type_name, is_raw):
    code = getattr(onnx.TensorProto, type_name)
    values = np.arange(63, dtype=np.uint8).view(onnx.helper.tensor_dtype_to_np_dtype(code))
    model = OneNode("Cast", values, opset=28, to=onnx.TensorProto.FLOAT).model(["x0"])
    if not is_raw:
        model.graph.initializer[0].ClearField("raw_data")
        model.graph.initializer[0].int32_data.extend(range(63))
    ferrule.Builder().build_to_file(ferrule.Network.from_bytes(model.SerializeToString()), tmp_path / "m.engine")
    assert_same(ferrule.InferenceSession(tmp_path / "m.engine").run(None, {}), [np.float32(values)], 0, 0)


def test_the_mean_of_scattered_integers_is_rounded_down():
    OneNode("ScatterElements", ints(0, 0, 7), ints(0, 1, 1), ints(-3, 3, 2), opset=29, reduction="mean").gives(
        ints(-2, 1, 7)
    )


def test_log_softmax_keeps_small_terms_and_counts_ties():
    x = np.float32([[0, -18, -18], [2, 2, -1]])
    wide = np.float64(x)
    expected = np.float32(wide - np.log(np.exp(wide).sum(1, keepdims=True)))
    OneNode("LogSoftmax", x).gives(expected, rtol=1e-5, atol=0)


def test_the_remainder_of_floats_is_exact():
    a = normal(2000) * np.float32(10.0) ** uniform_integers(-3, 12, 2000, dtype=np.float32)
    for b in floats(0.3, -7, 1e-3):
        OneNode("Mod", a, b, fmod=1).gives(np.fmod(a, b), rtol=0, atol=0)
