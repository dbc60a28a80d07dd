"""What `ferrule optimize` writes is valid, and ONNX Runtime gets the original's answers from it."""

import numpy as np
import onnx
import pytest

import contrib_layer_cases  # noqa: F401
import ferrule
import one_node
from contrib_cases import CASES, Draw
from onnx_suite import GROUPS, Case, suite_folders
from small_models import assert_same, floats, parse, run, run_peer

X = floats(2, 3)

MODELS = {
    "old_opset": parse(
        "g (float[N, 3] x) => (float[N, 3] y) { a = Clip<min = 0.0>(x) y = Softmax<axis = 0>(a) }", opset=9
    ),
    "outputs_that_are_not_computed": parse("""
        g (float[N, 3] x) => (float[N, 3] x, float[N, 3] a, float[N, 3] b, float[2] w) <float[2] w = {1, 2}> {
            a = Neg(x)
            b = Identity(a)
        }"""),
    "overridable_initializer": parse("g (float[N, 3] x, float w) => (float[N, 3] y) <float w = {2}> { y = Mul(x, w) }"),
    "nested_subgraphs": parse("""
        g (float[N, 3] x) => (float[N, 3] y, float[?, N, 3] steps) <int64 n = {3}, bool go = {1}, int64 one = {1}> {
            y, steps = Loop(n, go, x) <body = b (int64 i, bool c, float[N, 3] v) => (bool d, w, step) {
                d = Identity(c)
                is_second = Equal(i, one)
                w = If(is_second) <then_branch = t () => (r) { r = Add(v, x) },
                                   else_branch = e () => (r) { r = Identity(v) }>
                step = Identity(w)
            }>
        }"""),
    "names_repeated_by_functions": parse(
        """g (float[N, 3] x) => (float[N, 3] y) { t = local.F(x) y = local.F(t) }
        <domain: "local", opset_import: ["": 21]> F (x) => (y) { t = Sin(x) y = Add(t, x) }""",
        domains=[("local", 1)],
    ),
    "sequences_and_maps": parse(
        """g (float[N, 3] x) => (seq(map(string, float)) scores, seq(float[3]) rows) {
            scores = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(x)
            rows = SplitToSequence<keepdims = 0>(x)
        }""",
        domains=[("ai.onnx.ml", 1)],
    ),
}


@pytest.fixture
def optimize(cli, tmp_path):
    def optimize_model(model, *options):
        onnx.save(model, tmp_path / "in.onnx")
        cli.run("optimize", "in.onnx", "-o", "out.onnx", *options)
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        return onnx.load(tmp_path / "out.onnx")

    return optimize_model


@pytest.mark.parametrize("name", MODELS)
def test_the_result_has_the_same_face_and_answers(optimize, name):
    model = MODELS[name]
    result = optimize(model)
    assert result.opset_import[0].version == 21
    assert result.graph.input == model.graph.input
    assert [output.name for output in result.graph.output] == [output.name for output in model.graph.output]
    expected = run_peer(model, x=X)
    assert_same(run_peer(result, x=X), expected)
    assert_same(run(result, x=X), expected)


def test_constants_are_folded_and_metadata_is_kept(optimize):
    model = parse("g (float[N, 3] x) => (float[N, 3] y) <float w = {2}> { a = Neg(w) b = Identity(x) y = Add(b, a) }")
    onnx.helper.set_model_props(model, {"key": "value"})
    result = optimize(model)
    assert [node.op_type for node in result.graph.node] == ["Add"]
    assert result.metadata_props == model.metadata_props


def test_the_opset_is_as_new_as_the_graph_needs(cli, optimize):
    model = parse("g (float[2, 3] x, int64 axis) => (float[2, 3] y) { y = CumProd(x, axis) }", opset=27)
    assert optimize(model).opset_import[0].version == 26
    result = optimize(model, "--opset", 27)
    assert result.opset_import[0].version == 27
    assert_same(run(result, x=X, axis=1), [np.cumprod(X, 1)])
    assert "(CumProd) needs opset 26" in cli.error("optimize", "in.onnx", "-o", "out.onnx", "--opset", 21)


def test_a_pooling_that_rounds_up_keeps_its_shape(optimize):
    pooling = "y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x)"
    result = optimize(parse(f"g (float[1, 1, 2] x) => (float[1, 1, 1] y) {{ {pooling} }}", opset=22))
    assert result.opset_import[0].version == 22


def test_operators_from_outside_the_standard_are_written_out(optimize):
    text = "g (float[2, 3] x) => (float[2, 3] y) { y = com.microsoft.QuickGelu(x) }"
    model = parse(text, domains=[("com.microsoft", 1)])
    result = optimize(model)
    assert [entry.domain for entry in result.opset_import] == [""]
    assert_same(run_peer(result, x=X), run_peer(model, x=X))


def answers_on_onnxruntime(model, feed):
    """None if it cannot run the model."""
    try:
        return one_node.run_on_onnxruntime(model, feed)
    except Exception:
        return None


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("suite", GROUPS)
def test_onnxruntime_passes_a_conformance_case_after_optimizing_if_it_did_before(optimize, suite, is_dynamic):
    compared = 0
    for case in map(Case, suite_folders(suite)):
        for size in (size for info in case.model.graph.input for size in info.type.tensor_type.shape.dim if is_dynamic):
            size.Clear()
        (feed, expected), tolerances = case.data[0], (case.rtol, max(case.atol, 1e-6))
        try:
            one_node.assert_same(answers_on_onnxruntime(case.model, feed) or [], expected, *tolerances)
        except AssertionError:
            continue
        print(case.name)
        one_node.assert_same(one_node.run_on_onnxruntime(optimize(case.model), feed), expected, *tolerances)
        compared += 1
    assert compared > len(suite_folders(suite)) / 4


@pytest.mark.parametrize("op", sorted(CASES.keys() - {"GatherBlockQuantized", "Tokenizer"}))
def test_onnxruntime_runs_what_its_own_operators_are_written_as(optimize, op):
    compared = 0
    for seed in range(20):
        node = CASES[op](Draw(op, seed))
        model, feed = node.model(list(node.feed)[1:], static=seed % 2 == 0), {"x0": node.feed["x0"]}
        try:
            run(model, **feed)
        except ferrule.Error:
            continue
        if expected := answers_on_onnxruntime(model, feed):
            written = optimize(model)
            # The standard operators for these are of opsets that ONNX Runtime does not read yet.
            is_too_new = op in {"CausalConvWithState", "GatedDeltaNet", "MoE"}
            results = run(written, **feed) if is_too_new else one_node.run_on_onnxruntime(written, feed)
            one_node.assert_same(results, expected, 1e-4, 1e-4)
            compared += 1
    assert compared >= 5
