"""The Python API."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import ferrule
from small_models import assert_same, floats, identity, load, parse, run, tensor_identity

TWO_OUTPUTS = parse("""
    two (float[N, ?, 2] x, float[2] bias) => (float[N, ?, 2] sum, float[N, ?, 2] negated) <float[2] bias = {1, 2}> {
        sum = Add(x, bias)
        negated = Neg(x)
    }""")
X = floats(3, 1, 2)
BIAS = np.float32([1, 2])

NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
NARROW_TYPES = (
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn "
    "float6_e2m3fn float6_e3m2fn "
    "int4 uint4 int2 uint2"
)


def test_describes_a_model_as_onnxruntime_does():
    model = onnx.ModelProto.FromString(TWO_OUTPUTS.SerializeToString())
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "Adds.", 3
    helper.set_model_props(model, {"größe": "klein"})
    ours, theirs = load(model), onnxruntime.InferenceSession(model.SerializeToString())
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        expected = [ferrule.NodeArg(arg.name, arg.type, arg.shape) for arg in getattr(theirs, method)()]
        assert getattr(ours, method)() == expected
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)


def test_loads_from_a_path_or_bytes_and_then_needs_neither(tmp_path):
    path = tmp_path / "größe.onnx"
    onnx.save(parse("big (float[8000] x) => (y) { y = Add(x, w) }"), path)
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(8000), "w"))
    onnx.save(model, path)
    sessions = [ferrule.InferenceSession(source) for source in (path, str(path), bytearray(path.read_bytes()))]
    path.write_bytes(b"")
    for session in sessions:
        assert_same(session.run(None, {"x": floats(8000)}), [2 * floats(8000)])


def test_returns_the_outputs_asked_for_in_that_order():
    session = load(TWO_OUTPUTS)
    assert_same(session.run(None, {"x": X}), [X + BIAS, -X])
    assert_same(session.run([], MappingProxyType({"x": X})), [X + BIAS, -X])
    assert_same(session.run(output_names=("negated", "sum"), input_feed={"x": X}), [-X, X + BIAS])


def test_a_feed_overrides_an_initializer_for_one_run():
    session = load(TWO_OUTPUTS)
    assert_same(session.run(["sum"], {"x": X, "bias": -BIAS}), [X - BIAS])
    assert_same(session.run(["sum"], {"x": X}), [X + BIAS])


@pytest.mark.parametrize("name", NUMPY_TYPES.split() + NARROW_TYPES.split())
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_element_type_passes_through(name, shape):
    x = np.ones(shape, getattr(ml_dtypes, name, name))
    (y,) = run(tensor_identity(x.dtype), x=x)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_narrow_integers_keep_their_sign():
    model = parse("widen (int4[3] x) => (int32[3] y) { y = Cast<to = 6>(x) }")
    assert_same(run(model, x=np.array([-8, -1, 7], ml_dtypes.int4)), [np.int32([-8, -1, 7])])


def test_a_list_is_converted():
    assert_same(run(TWO_OUTPUTS, x=X.tolist())[1], -X)


@pytest.mark.parametrize("form", [list, np.array, lambda texts: np.array(texts, object)])
def test_strings_come_back_as_objects(form):
    texts = ["größe", "", "a\0b", "\udcff"]
    assert_same(run(tensor_identity(object), x=form(texts)), [np.array(texts, object)])


def test_sequences_maps_and_optionals_are_lists_dicts_and_none():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    assert_same(run(identity(helper.make_sequence_type_proto(tensor)), x=[X, [1, 2]]), [[X, BIAS]])
    assert run(identity(helper.make_map_type_proto(TensorProto.STRING, tensor)), x={"a": 0.5}) == [{"a": 0.5}]
    optional = identity(helper.make_optional_type_proto(tensor))
    assert run(optional, x=None) == [None]
    assert_same(run(optional, x=X), [X])


def test_outputs_are_the_callers_own():
    session = load(parse("echo (float[2] x) => (x, w, y) <float[2] w = {1, 2}> { y = Neg(x) }"))
    x = np.float32([3, 4])
    kept = session.run(None, {"x": x})
    for output in session.run(None, {"x": x}):
        output.fill(9)
    assert_same(session.run(None, {"x": x}), kept)
    del session
    gc.collect()
    assert_same(kept, [np.float32([3, 4]), BIAS, np.float32([-3, -4])])


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {}, "'x'"),
        (None, {"x": X, "z": X}, "'z'"),
        (["z"], {"x": X}, "'z'"),
        ("sum", {"x": X}, "a list of names"),
        (None, [X], "must map the names"),
        (None, {"x": X.astype(np.float64)}, "'x'.*double"),
        (None, {"x": floats(3, 1, 3)}, r"'x'.*\[3,1,3\]"),
        (None, {"x": None}, "'x'"),
        (None, {"x": [[[1, 2], [3]]]}, "input 'x'"),
        (None, {"x": np.zeros(1, "datetime64[s]")}, "no element type"),
    ],
)
def test_a_wrong_call_is_explained_and_does_no_harm(outputs, feed, message):
    session = load(TWO_OUTPUTS)
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        session.run(outputs, feed)
    assert_same(session.run(["negated"], {"x": X}), [-X])


def test_a_list_of_floats_is_not_truncated_to_integers():
    with pytest.raises(ferrule.InvalidArgumentError, match="floating-point"):
        run(tensor_identity(np.int64), x=[1.5])


def test_errors_are_also_the_builtin_ones(tmp_path):
    with pytest.raises(OSError, match=r"absent\.onnx"):
        ferrule.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="not a valid ONNX model"):
        ferrule.InferenceSession(b"\xff\xff")
    with pytest.raises(NotImplementedError, match=r"Bar \(1 node\), acme.Foo \(2 nodes\)"):
        load(parse("g (float x) => (y) { a = acme.Foo(x) b = Bar(a) y = acme.Foo(b) }", domains=[("acme", 1)]))


@pytest.mark.parametrize("level", ferrule.GraphOptimizationLevel)
def test_every_optimization_level_gives_the_answer(level):
    options = ferrule.SessionOptions(graph_optimization_level=level, intra_op_num_threads=3)
    assert_same(load(TWO_OUTPUTS, options).run(None, {"x": X}), [X + BIAS, -X])


@pytest.mark.parametrize(
    "setting", [{"intra_op_num_threads": -2}, {"graph_optimization_level": 7}, {"log_severity_level": 5}]
)
def test_options_are_checked(setting):
    with pytest.raises(ferrule.InvalidArgumentError):
        load(TWO_OUTPUTS, ferrule.SessionOptions(**setting))


def test_a_newer_opset_loads_with_a_warning_that_can_be_silenced(capfd):
    model = parse("g (float[2] x) => (y) { y = Neg(x) }", opset=99)
    assert_same(run(model, x=BIAS), [-BIAS])
    assert "opset 99" in capfd.readouterr().err
    load(model, ferrule.SessionOptions(log_severity_level=3))
    assert capfd.readouterr().err == ""


def test_an_absent_provider_falls_back_with_a_warning():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ferrule.InferenceSession(TWO_OUTPUTS.SerializeToString(), providers=[("CUDAExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_threads_share_a_session():
    session = load(TWO_OUTPUTS)
    inputs = [floats(1 + i % 7, 1 + i % 5, 2) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda x: session.run(["negated"], {"x": x})[0], inputs)), [-x for x in inputs])


def test_a_run_reads_the_callers_array_in_place_without_the_gil():
    # The loop ends early only if it sees what another Python thread writes into its input meanwhile.
    session = load(
        parse("""
        wait (int64 limit, bool go, bool[1] flags) => (bool[?] seen) {
            seen = Loop(limit, go) <body = step (int64 i, bool c) => (bool again, bool item) {
                zero = Sub(i, i)
                again = Gather(flags, zero)
                item = Identity(again)
            }>
        }""")
    )
    flags, limit = np.array([True]), 2_000_000
    timer = threading.Timer(0.05, flags.fill, [False])
    timer.start()
    (seen,) = session.run(None, {"limit": limit, "go": True, "flags": flags})
    timer.join()
    assert not seen[-1]
