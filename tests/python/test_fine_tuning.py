"""Imported models: control flow, fused attention, quantized weights and adapters."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule as fr
from small_decoders import VOCABULARY, save_decoder

HEADER = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]> '


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.fixture
def write(tmp_path):
    def write_model(text, **weights):
        model = onnx.parser.parse_model(HEADER + text)
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write_model


def assert_gradients_are_the_sessions_differences(path, feed):
    """Along a random direction for each weight that is trained."""
    module = fr.Module.from_onnx(path)
    expected = fr.InferenceSession(path).run(None, feed)[0]
    mix = floats(*expected.shape)

    def step(feed):
        module.zero_grad()
        result = module(**feed)
        ((result := result[0] if isinstance(result, tuple) else result) * fr.tensor(mix)).sum().backward()
        return result

    np.testing.assert_allclose(step(feed).detach().numpy(), expected, atol=1e-4 * np.abs(expected).max())
    trained = {name: x for name, x in module.named_parameters() if x.requires_grad}
    gradients = {name: x.grad.numpy() for name, x in trained.items()}
    fr.compile(step)(feed)
    for name, x in trained.items():
        np.testing.assert_allclose(x.grad.numpy(), gradients[name], atol=1e-4 * np.abs(gradients[name]).max())
    for name, x in trained.items():
        direction, start, losses = floats(*x.shape), x.detach().numpy().copy(), []
        for distance in (2e-3, -2e-3, 0):
            x.detach().copy_(fr.tensor(start + distance * direction))
            module.save(moved := path.with_name("moved.onnx"))
            losses.append(np.sum(fr.InferenceSession(moved).run(None, feed)[0] * mix, dtype=float))
        slope = np.sum(gradients[name] * direction)
        assert abs((losses[0] - losses[1]) / 4e-3 - slope) <= 0.02 * max(np.linalg.norm(gradients[name]), 1), name
    return trained


FLOW = {
    "If": """s = ReduceSum<keepdims = 0>(x) zero = Sub(s, s) b = Greater(s, zero)
        y = If(b) <then_branch = a () => (float[3, 2] t) { t = Mul(x, w) },
                   else_branch = b () => (float[3, 2] e) { m = Add(x, w) e = Sin(m) }>""",
    "Loop": """n = Constant<value = int64 {3}>()
        last, y = Loop(n, , x) <body = body (int64 i, bool go, float[3, 2] h)
          => (bool on, float[3, 2] next, float[2] out) {
          on = Identity(go) m = Mul(h, w) next = Sin(m) out = Gather(next, i) }>""",
    "Scan": """last, y = Scan(w, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
          body = body (float[2] h, float[2] item) => (float[2] next, float[2] out) {
            m = Mul(h, item) next = Sin(m) out = Mul(next, w) }>""",
    "sequences": """m = Mul(x, w) parts = SplitToSequence<keepdims = 0>(m) one = Constant<value = int64 {1}>()
        item = SequenceAt(parts, one) fewer = SequenceErase(parts) more = SequenceInsert(fewer, item, one)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(more)""",
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", FLOW)
def test_control_flow(name, sign, write, capfd):
    path = write(f"g (float[3, 2] x) => (float[A, B] y) {{ {FLOW[name]} }}", w=floats(2))
    assert assert_gradients_are_the_sessions_differences(path, {"x": sign * floats(3, 2)})
    assert ("runs eagerly" in capfd.readouterr().err) == (name == "If")


@pytest.mark.parametrize("form", ["added", "selected", "standard", "grouped", "masked_window"])
def test_decoders(form, tmp_path, capfd):
    save_decoder(path := tmp_path / "model.onnx", form)
    feed = {}
    for spec in fr.InferenceSession(path).get_inputs():
        if spec.name.startswith("past"):
            feed[spec.name] = np.zeros((1, spec.shape[1], 0, spec.shape[3]), np.float32)
        else:
            values = {"input_ids": np.arange(70) * 7 % VOCABULARY, "position_ids": np.arange(70)}
            feed[spec.name] = values.get(spec.name, np.ones(70, np.int64))[None]
    assert assert_gradients_are_the_sessions_differences(path, feed)
    assert capfd.readouterr().err == ""


def test_a_normalization_after_a_convolution(write):
    text = (
        "g (float[2, 3, 4, 4] x) => (float[2, 2, 2, 2] y) { c = Conv(x, w, b) y = BatchNormalization(c, s, t, m, v) }"
    )
    weights = {"w": floats(2, 3, 3, 3), "b": floats(2), "s": floats(2) + 1, "t": -floats(2), "m": floats(2) / 3}
    path = write(text, **weights, v=np.float32([0.5, 2]))
    assert list(assert_gradients_are_the_sessions_differences(path, {"x": floats(2, 3, 4, 4)})) == list("wbst")


def quantized_layer(write):
    text = """g (float[N, 40] x) => (float[N, 8] y) { m = Mul(x, gain)
      [layer] y = com.microsoft.MatMulNBits<K = 40, N = 8, bits = 4, block_size = 16>(m, quants, scales) }"""
    quants = np.random.default_rng(0).integers(256, size=(8, 3, 8), dtype=np.uint8)
    return write(text, gain=floats(40), quants=quants, scales=floats(8, 3) / 8)


def test_quantized_weights_are_frozen_and_pass_the_gradient(write):
    assert list(assert_gradients_are_the_sessions_differences(quantized_layer(write), {"x": floats(5, 40)})) == ["gain"]


def test_quantized_activations_pass_it_unless_they_saturate(write):
    text = """g (float[3] x) => (float[3] y) <float scale = {0.1}, int8 zero = {0}> {
      m = Mul(x, w) q = QuantizeLinear(m, scale, zero) y = DequantizeLinear(q, scale, zero) }"""
    module = fr.Module.from_onnx(write(text, w=np.ones(3, np.float32)))
    (result := module(np.float32([0.52, -3, 50]))).sum().backward()
    assert result.tolist() == pytest.approx([0.5, -3, 12.7])
    assert next(module.parameters()).grad.tolist() == pytest.approx([0.52, -3, 0])


LAYERS = {
    "MatMul": lambda write: write(
        "g (float[N, 40] x) => (float[N, 8] y) { [layer] y = MatMul(x, w) }", w=floats(40, 8)
    ),
    "Gemm": lambda write: write(
        "g (float[N, 40] x) => (float[N, 8] y) { [layer] y = Gemm<transB = 1>(x, w, b) }", w=floats(8, 40), b=floats(8)
    ),
    "MatMulNBits": quantized_layer,
}


@pytest.mark.parametrize("kind", LAYERS)
def test_an_adapter_learns_alone_and_is_saved_apart_or_in_the_model(kind, write, tmp_path):
    path, x = LAYERS[kind](write), floats(2, 40)
    module = fr.Module.from_onnx(path)
    before, weights = module(x).detach(), {name: x.tolist() for name, x in module.state_dict().items()}
    assert module.add_lora("lay*", 4, alpha=8)(x).tolist() == before.tolist()
    optimizer = fr.optim.Adam(module.parameters(), lr=0.01)

    @fr.compile
    def step():
        optimizer.zero_grad()
        (loss := fr.nn.functional.mse_loss(module(x), before + 1)).backward()
        optimizer.step()
        return loss

    assert [float(step()) for _ in range(200)][-1] < 1e-3
    assert {name: module.state_dict()[name].tolist() for name in weights} == weights

    module.save_lora(tmp_path / "adapter.safetensors")
    assert sorted(x.shape for x in fr.load_safetensors(tmp_path / "adapter.safetensors").values()) == [(4, 40), (8, 4)]
    other = fr.Module.from_onnx(path).add_lora("layer", 4, alpha=8)
    other.load_lora(tmp_path / "adapter.safetensors")
    other.save(tmp_path / "tuned.onnx")
    np.testing.assert_allclose(
        fr.InferenceSession(tmp_path / "tuned.onnx").run(None, {"x": x})[0], module(x).detach().numpy(), atol=1e-4
    )
    assert (len(onnx.load(tmp_path / "tuned.onnx").graph.node) == 1) == (kind != "MatMulNBits")
    with pytest.raises(fr.InvalidArgumentError, match="has an adapter already"):
        other.add_lora("*", 2)
