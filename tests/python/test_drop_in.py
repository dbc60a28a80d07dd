"""The same calls, on Ferrule and on ONNX Runtime."""

import json
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from small_models import arithmetic, endless, every_kind, parse

MODEL = arithmetic().SerializeToString()
A, B = np.float32([[1, 2], [3, 4]]), np.float32([[10], [20]])
FEED = {"a": A, "b": B}
CPU = "CPUExecutionProvider"


@pytest.fixture(params=[ferrule, onnxruntime], ids=["ferrule", "onnxruntime"])
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    return ort.InferenceSession(MODEL, providers=[CPU])


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_subclass_loads_from_a_path(ort, tmp_path):
    class Named(ort.InferenceSession):
        def __init__(self, path):
            self.name = path.stem
            super().__init__(path, None, [CPU], [{}], disabled_optimizers=[])

        def run(self, **feed):
            return super().run(["sum"], feed)[0]

    (tmp_path / "sum.onnx").write_bytes(MODEL)
    session = Named(tmp_path / "sum.onnx")
    assert_equal(session.run(a=A, b=B), A + B)
    assert (session.name, session._model_path, session._model_bytes) == ("sum", str(tmp_path / "sum.onnx"), None)


def test_descriptions(ort):
    session = ort.InferenceSession(
        parse("g (float[N, ?, 2] x) => (float[N, ?, 2] y) { y = Relu(x) }").SerializeToString()
    )
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [("x", "tensor(float)", ["N", None, 2])]
    assert session.get_overridable_initializers() == []
    assert session.get_providers() == session._providers == [CPU]
    assert session.get_provider_options() == session._provider_options == {CPU: {}}
    assert session.end_profiling() == ""
    assert ort.get_device() == "CPU"
    assert CPU in ort.get_available_providers()


@pytest.mark.parametrize("names", [None, []])
def test_lists_and_strided_arrays_give_all_outputs_which_outlive_the_session(ort, names):
    session = ort.InferenceSession(MODEL)
    total, product = session.run(names, {"a": A.T, "b": [[10], [20]]})
    del session
    total += 1
    assert_equal(total, A.T + B + 1)
    assert_equal(product, A.T * B)


def test_the_defaults_of_the_options_are_the_same():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ferrule, name)(), getattr(onnxruntime, name)()
        for setting in (name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))):
            expected = getattr(theirs, setting)
            assert getattr(ours, setting) == getattr(expected, "value", expected), setting
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        theirs = {key: int(value) for key, value in getattr(onnxruntime, name).__members__.items()}
        assert dict(getattr(ferrule, name).__members__) == theirs


def test_unknown_configuration_keys_are_kept(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.add_session_config_entry("no.such.key", "1")
    run_options.add_run_config_entry("nor.this", "2")
    session = ort.InferenceSession(MODEL, options)
    assert_equal(session.run(["sum"], FEED, run_options)[0], A + B)
    assert session.get_session_options().get_session_config_entry("no.such.key") == "1"
    assert run_options.get_run_config_entry("nor.this") == "2"
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("absent")


def test_an_absent_provider_falls_back_with_a_warning(ort):
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        session = ort.InferenceSession(MODEL, providers=[("TensorrtExecutionProvider", {"device_id": 0}), CPU])
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        session.set_providers(["TensorrtExecutionProvider"])
    assert session.get_providers() == [CPU]
    assert_equal(session.run(None, FEED)[0], A + B)
    with pytest.raises(ValueError, match="provider_options"):
        session.set_providers([CPU], [{}, {}])


@pytest.mark.parametrize("way", ["name", "denotation"])
def test_a_dynamic_size_can_be_fixed(ort, way):
    model = arithmetic()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{way}")({"name": "N", "denotation": "DATA_BATCH"}[way], 2)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [2, 2]
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"a": A[:1], "b": B[:1]})


def test_the_optimized_model_is_written(ort, tmp_path):
    model = parse("g (float[2] x) => (float[2] y) <float[2] c = {1, 4}> { r = Sqrt(c) y = Add(x, r) }")
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "folded.onnx"), 3
    ort.InferenceSession(model.SerializeToString(), options)
    assert [node.op_type for node in onnx.load(tmp_path / "folded.onnx").graph.node] == ["Add"]


def test_the_profile_is_a_list_of_events(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "times")
    session = ort.InferenceSession(MODEL, options)
    session.run(None, FEED)
    path = session.end_profiling()
    assert path.startswith(str(tmp_path / "times_"))
    with open(path) as file:
        nodes = [event for event in json.load(file) if event["name"].endswith("_kernel_time")]
    assert sorted((node["cat"], node["args"]["op_name"], node["args"]["provider"]) for node in nodes) == [
        ("Node", "Add", CPU),
        ("Node", "Mul", CPU),
    ]


def test_exceptions_have_their_names(ort, session, tmp_path):
    errors = ort.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"damaged")
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"a": A.astype(np.float64), "b": B})
    with pytest.raises(ValueError, match="b"):
        session.run(None, {"a": A})
    with pytest.raises(TypeError):
        ort.InferenceSession(3)


def test_terminate_stops_a_run(ort):
    session, options = ort.InferenceSession(endless().SerializeToString()), ort.RunOptions()
    options.log_severity_level = 4
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail):
        session.run(None, {"x": np.float32([1])}, options)


def test_run_async_calls_back(ort):
    options, done, seen = ort.SessionOptions(), threading.Event(), []
    options.intra_op_num_threads = 2

    def callback(outputs, data, error):
        seen.extend([outputs[0].tolist(), data, error])
        done.set()

    session = ort.InferenceSession(MODEL, options)
    session.run_async(["sum"], FEED, callback, "data")
    assert done.wait(60)
    assert seen == [(A + B).tolist(), "data", ""]


def test_ort_values(ort, session):
    a = A.copy()
    value = ort.OrtValue.ortvalue_from_numpy(a)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == ("cpu", a.ctypes.data, 16)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    value.update_inplace(2 * A)
    assert_equal(session.run(["sum"], {"a": value, "b": B})[0], 2 * A + B)
    (total,) = session.run_with_ort_values(["sum"], {"a": value, "b": ort.OrtValue.from_dlpack(B.copy())})
    assert_equal(total.numpy(), 2 * A + B)
    assert_equal(np.from_dlpack(total), 2 * A + B)
    assert ort.OrtValue.ortvalue_from_shape_and_type([3], onnx.TensorProto.INT64).data_type() == "tensor(int64)"
    halves = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1, 2]), onnx.TensorProto.BFLOAT16)
    assert halves.data_type() == "tensor(bfloat16)"


def test_lists_of_any_type_are_converted(ort):
    session = ort.InferenceSession(every_kind().SerializeToString())
    doubled, negated, _, maps = session.run(None, {"text": ["a"], "count": [1], "scores": [[1, 2]]})
    assert (doubled.tolist(), negated.dtype, maps) == (["aa"], np.int64, [{4: 1, 9: 2}])


def test_io_binding_reads_and_writes_the_callers_memory(ort, session):
    a, b, product = A.copy(), B.copy(), np.zeros((2, 2), np.float32)
    binding = session.io_binding()
    binding.bind_input("a", "cpu", 0, np.float32, a.shape, a.ctypes.data)
    binding.bind_cpu_input("b", b)
    binding.bind_output("product", "cpu", 0, onnx.TensorProto.FLOAT, product.shape, product.ctypes.data)
    binding.bind_output("sum")
    for _ in range(2):
        a += 1
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_equal(product, a * b)
        assert_equal(binding.copy_outputs_to_cpu(), np.array([a * b, a + b]))
    assert binding.get_outputs()[0].data_ptr() == product.ctypes.data

    binding.clear_binding_outputs()
    state = ort.OrtValue.ortvalue_from_numpy(A.copy())
    binding.bind_ortvalue_input("a", state)
    binding.bind_ortvalue_output("sum", state)
    session.run_with_iobinding(binding)
    session.run_with_iobinding(binding)
    assert_equal(state.numpy(), A + 2 * B)

    binding.clear_binding_inputs()
    with pytest.raises(Exception, match=r"[Mm]issing"):
        session.run_with_iobinding(binding)


def test_the_default_logger_can_be_silenced(capfd):
    newer = parse("g (float[1] x) => (float[1] y) { y = Relu(x) }", opset=99).SerializeToString()
    ferrule.disable_telemetry_events()
    for severity, speaks in ((3, False), (2, True)):
        ferrule.set_default_logger_severity(severity)
        ferrule.InferenceSession(newer)
        assert ("opset" in capfd.readouterr().err) == speaks
