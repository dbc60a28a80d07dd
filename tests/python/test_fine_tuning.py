"""Imported models: control flow, fused attention, quantized weights and adapters."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule as fr
from small_decoders import VOCABULARY, save_decoder

HEADER = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1, "ai.onnx.ml" : 3]> '


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.fixture
def write(tmp_path):
    def write_model(text, opset=23, **weights):
        model = onnx.parser.parse_model(HEADER.replace("23", str(opset)) + text)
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
    "SequenceMap": """parts = SplitToSequence(x) mapped = SequenceMap(parts, w) <
          body = body (float[1, 2] item, float[2] v) => (float[1, 2] out) { m = Mul(item, v) out = Sin(m) }>
        y = ConcatFromSequence<axis = 0>(mapped)""",
    "optionals": "m = Mul(x, w) o = Optional(m) y = OptionalGetElement(o)",
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", FLOW)
def test_control_flow(name, sign, write, capfd):
    path = write(f"g (float[3, 2] x) => (float[A, B] y) {{ {FLOW[name]} }}", w=floats(2))
    assert assert_gradients_are_the_sessions_differences(path, {"x": sign * floats(3, 2)})
    assert ("runs eagerly" in capfd.readouterr().err) == (name == "If")


def integers(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def linear_attention(attributes, queries, values, decay, rate):
    text = f"""q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c) m = MatMul(x, d) s = Softplus(m) decay = Neg(s)
      r = MatMul(x, e) rate = Sigmoid(r) y, state = LinearAttention<{attributes}>(q, k, v, past, decay, rate)"""
    weights = dict(zip("abcde", (floats(4, width) / 3 for width in (queries, 4, values, decay, rate)), strict=True))
    return text, weights | {"past": floats(2, values // 3, 2, 3)}


EXPERTS = "m = Mul(x, w) rows = Flatten<axis = 2>(m) scores = MatMul(rows, router)"
# These take no doubles, or are of other domains.
LAYERS_OF_FLOATS = {
    "CausalConvWithState": (
        'm = Mul(x, w) y, state = CausalConvWithState<activation = "silu">(m, filters, bias, past)',
        {"w": floats(4), "filters": floats(3, 1, 3), "bias": floats(3), "past": floats(2, 3, 2)},
    ),
    "LinearAttention": linear_attention("q_num_heads = 4, kv_num_heads = 2", 8, 6, 4, 1),
    "LinearAttention with more values": linear_attention(
        "q_num_heads = 2, kv_num_heads = 2, v_num_heads = 4", 4, 12, 4, 4
    ),
    "MoE": (
        EXPERTS + ' y = com.microsoft.MoE<k = 2, activation_type = "silu">(m, scores, up, bias, down)',
        {"w": floats(4), "router": floats(4, 3), "up": floats(3, 5, 4), "bias": floats(3, 5), "down": floats(3, 4, 5)},
    ),
    "QMoE": (
        EXPERTS
        + """ y = com.microsoft.QMoE<k = 2, activation_type = "silu", expert_weight_bits = 8>(
          m, scores, up, up_scales, , down, down_scales)""",
        {
            "w": floats(4),
            "router": floats(4, 3),
            "up": integers(3, 16, 4),
            "up_scales": floats(3, 16) / 99,
            "down": integers(3, 4, 16),
            "down_scales": floats(3, 4) / 99,
        },
    ),
    "the statistics of a normalization": (
        "m = Mul(x, w) n, mean, factor = LayerNormalization(m, gain) y = Sum(n, mean, factor)",
        {"w": floats(4), "gain": -floats(4)},
    ),
    "Unique": ("m = Mul(x, w) u = Unique<sorted = 0>(m) y = Mul(u, u)", {"w": floats(4)}),
    **{
        f"features, {norm}": (
            f"""m = Mul(x, w) rows = Flatten(m) some = ai.onnx.ml.ArrayFeatureExtractor(rows, places)
              n = ai.onnx.ml.Normalizer<norm = "{norm}">(some)
              y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, -2.0, 3.0, 0.5], intercepts = [1.0]>(n)""",
            {"w": floats(4), "places": np.int64([7, 0, 2, 7])},
        )
        for norm in ("MAX", "L1", "L2")
    },
    **{
        f"a computed scale of {shape}": (
            f"scale = Exp(w) d = DequantizeLinear<{attributes}>(quants, scale) y = Mul(x, d)",
            {"w": floats(*shape) - 4, "quants": integers(3, 4)},
        )
        for shape, attributes in (((1,), "axis = 0"), ((3,), "axis = 0"), ((3, 2), "block_size = 3"))
    },
}


@pytest.mark.parametrize("name", LAYERS_OF_FLOATS)
def test_layers_of_floats(name, write):
    text, weights = LAYERS_OF_FLOATS[name]
    path = write(f"g (float[2, 3, 4] x) => (y) {{ {text} }}", 29, **weights)
    assert assert_gradients_are_the_sessions_differences(path, {"x": floats(2, 3, 4)})


@pytest.mark.parametrize(("operator", "shape"), [("MatMul", (4, 3)), ("Conv", (3, 3, 2))])
def test_dynamic_quantization_passes_the_gradient_of_the_float_model(operator, shape, write):
    quants, zeros, x = integers(*shape), np.uint8([120, 128, 131]), floats(2, 3, 4)
    dequantized = quants.astype(np.float32) - (zeros if operator == "MatMul" else zeros[:, None, None])
    results = []
    for text in (
        f"""q, scale, zero = DynamicQuantizeLinear(m) sums = {operator}Integer(q, quants, zero, zeros)
          wide = Cast<to = 1>(sums) y = Mul(wide, scale)""",
        f"y = {operator}(m, dequantized)",
    ):
        weights = {"w": floats(4), "quants": quants, "zeros": zeros, "dequantized": dequantized}
        path = write(f"g (float[2, 3, 4] x) => (y) {{ m = Mul(x, w) {text} }}", **weights)
        module = fr.Module.from_onnx(path)

        def step(module=module):
            module.zero_grad()
            (y := module(x)).sum().backward()
            return y.detach()

        for function in (step, fr.compile(step)):
            np.testing.assert_allclose(function().numpy(), fr.InferenceSession(path).run(None, {"x": x})[0], atol=1e-3)
            results.append(dict(module.named_parameters())["w"].grad.numpy())
    for gradient in results:
        np.testing.assert_allclose(gradient, results[-1], atol=0.02 * np.abs(results[-1]).max())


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
    "Gemm with a factor": lambda write: write(
        "g (float[N, 40] x) => (float[N, 8] y) { t = Transpose(x) [layer] y = Gemm<transA = 1, alpha = 0.5>(t, w) }",
        w=floats(40, 8),
    ),
    "MatMulNBits": quantized_layer,
    "dequantized": lambda write: write(
        """g (float[N, 40] x) => (float[N, 8] y) <float scale = {0.01}> {
          d = DequantizeLinear(w, scale) t = Transpose(d) [layer] y = MatMul(x, t) }""",
        w=integers(8, 40),
    ),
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
    assert sorted(x.shape for x in fr.load_safetensors(tmp_path / "adapter.safetensors").values()) == [
        (),
        (4, 40),
        (8, 4),
    ]
    other = fr.Module.from_onnx(path).add_lora("layer", 4, alpha=8)
    other.load_lora(tmp_path / "adapter.safetensors")
    other.save(tmp_path / "tuned.onnx")
    np.testing.assert_allclose(
        fr.InferenceSession(tmp_path / "tuned.onnx").run(None, {"x": x})[0], module(x).detach().numpy(), atol=1e-4
    )
    is_apart = any("lora" in each.name for each in onnx.load(tmp_path / "tuned.onnx").graph.initializer)
    assert is_apart == (kind in ("MatMulNBits", "dequantized"))
    again = fr.Module.from_onnx(tmp_path / "tuned.onnx").add_lora("*", 2)
    np.testing.assert_allclose(again(x).detach().numpy(), module(x).detach().numpy(), atol=1e-4)
    with pytest.raises(fr.InvalidArgumentError, match="saved with alpha=8, but has 4"):
        fr.Module.from_onnx(path).add_lora("layer", 4).load_lora(tmp_path / "adapter.safetensors")
    with pytest.raises(fr.InvalidArgumentError, match="has an adapter already"):
        other.add_lora("*", 2)


@pytest.mark.parametrize("wrap", [fr.compile, lambda step: step])
@pytest.mark.parametrize("prepare", [lambda model: model.add_lora("*", 2), lambda model: model.to(np.float32)])
def test_a_chain_of_float16_layers_learns_in_float32(prepare, wrap, write):
    text = "g (float16[2, 4] x) => (float16[2, 3] y) { m = MatMul(x, a) y = MatMul(m, b) }"
    model = prepare(fr.Module.from_onnx(write(text, a=np.float16(floats(4, 4)), b=np.float16(floats(4, 3)))))
    optimizer = fr.optim.Adam(model.parameters(), lr=0.02)

    @wrap
    def step(x):
        optimizer.zero_grad()
        (loss := model(x).to(np.float32).square().mean()).backward()
        optimizer.step()
        return loss

    losses = [step(np.float16(floats(2, 4))).item() for _ in range(60)]
    assert losses[-1] < losses[0] / 10
