"""The options of a session, and the ways of loading one."""

import contextlib
import io
import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from ferrule import GraphOptimizationLevel, SessionBuilder
from small_models import assert_same, floats, load, parse

WEIGHTS = {"table": floats(3000, 32), "matrix": floats(32, 200)}
FEED = {"ids": np.int64([5, 2999])}
ROWS = WEIGHTS["table"][FEED["ids"]]
EXPECTED = [ROWS, np.maximum(ROWS @ WEIGHTS["matrix"], 0)]
ENDLESS = parse("""g (float x) => (float y) { y = Loop("", "", x) <body = b (int64 i, bool go, float a) =>
    (bool more, float b) { more = Identity(go) b = Neg(a) }> }""")


@pytest.fixture
def path(tmp_path):
    model = parse("""g (int64[N] ids) => (float[N, 32] rows, float[N, 200] y) {
        rows = Gather(table, ids) product = MatMul(rows, matrix) y = Relu(product) }""")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in WEIGHTS.items())
    model.metadata_props.add(key="purpose", value="testing")
    model.producer_name, model.model_version = "by hand", 7
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


class Trickle(io.RawIOBase):
    """Cannot seek, and gives a little at a time."""

    def __init__(self, data):
        self.data, self.given = data, 0

    def read(self, size):
        piece = self.data[self.given : self.given + min(size, 999)]
        self.given += len(piece)
        return piece


WAYS = {
    "path": lambda builder, path: builder.load(path),
    "commit_from_file": lambda builder, path: builder.commit_from_file(str(path)),
    "commit_from_memory": lambda builder, path: builder.commit_from_memory(path.read_bytes()),
    "stream": lambda builder, path: builder.load(Trickle(path.read_bytes())),
    "filter": lambda builder, path: builder.load_filtered(path, lambda name, shape: True),
    "network": lambda builder, path: builder.load(ferrule.Network.from_file(path)),
    "engine": lambda builder, path: builder.load(ferrule.Builder().build(ferrule.Network.from_file(path))),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_keeps_the_metadata_and_lets_go_of_the_file(path, way):
    session = WAYS[way](SessionBuilder(), path)
    path.write_bytes(bytes(path.stat().st_size))
    assert_same(session.run(None, FEED), EXPECTED)
    assert session.get_modelmeta() == ferrule.ModelMetadata("by hand", "g", "", "", "", 7, {"purpose": "testing"})


def test_a_mapped_model_uses_its_table_where_it_lies(path):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    session = SessionBuilder().load_mapped(path)
    assert str(path.parent / "weights") in Path("/proc/self/maps").read_text()
    assert session.get_modelmeta().custom_metadata_map == {"purpose": "testing"}
    assert_same(session.run(None, FEED), EXPECTED)


def test_a_stream_is_judged_as_it_arrives(path):
    noise = Trickle(b"\xff" * 10_000_000)
    with pytest.raises(ferrule.InvalidModelError, match="the stream is not a valid ONNX model"):
        SessionBuilder().load(noise)
    assert noise.given < 10_000
    with pytest.raises(ferrule.InvalidModelError, match="ends in the middle of a field, after 200000 bytes"):
        SessionBuilder().load(Trickle(path.read_bytes()[:200_000]))
    with pytest.raises(ferrule.InvalidArgumentError, match="binary mode"):
        SessionBuilder().load(io.StringIO("text"))
    with pytest.raises(OSError, match="read"), open(os.devnull, "wb") as unreadable:
        SessionBuilder().load(unreadable)


def test_outputs_that_need_no_skipped_weight_still_run(path):
    seen = {}
    session = SessionBuilder().load_filtered(path, lambda name, shape: seen.setdefault(name, shape) != (32, 200))
    assert seen == {"table": (3000, 32), "matrix": (32, 200)}
    assert_same(session.run(["rows"], FEED), [ROWS])
    with pytest.raises(ferrule.InvalidArgumentError, match="the weight 'matrix' was left out"):
        session.run(["y"], FEED)
    with pytest.raises(ZeroDivisionError):
        SessionBuilder().load_filtered(path, lambda name, shape: 1 / 0)


def test_an_intermediate_that_would_be_fused_away_can_be_an_output(path):
    session = SessionBuilder().with_extra_output("product").with_extra_output("y").load(path)
    assert session.get_outputs()[2:] == [ferrule.NodeArg("product", "tensor(float)", [None, 200])]
    assert_same(session.run(None, FEED), [*EXPECTED, ROWS @ WEIGHTS["matrix"]])
    with pytest.raises(ferrule.InvalidArgumentError, match="'produce' cannot be an extra output"):
        SessionBuilder().with_extra_output("produce").load(path)


def test_the_profile_shows_what_each_level_runs(path):
    def profile(level):
        session = SessionBuilder().with_optimization(level).with_profiling().load(path)
        session.run(["y"], FEED)
        return session.engine.take_profile()

    plain, fused = profile(GraphOptimizationLevel.ORT_DISABLE_ALL), profile(GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
    assert [event.op_type for event in plain.events] == ["Gather", "MatMul", "Relu"]
    assert {(total.node, total.op_type) for total in fused.by_node()} == {
        ("rows", "Gather"),
        ("product", "MatMul+Relu"),
    }
    trace = json.loads(fused.chrome_trace())["traceEvents"]
    assert [event["dur"] for event in trace] == pytest.approx([1e6 * event.duration for event in fused.events])


def test_the_memory_options_reach_the_pool(path):
    feed = {"ids": np.arange(1000)}
    pooled, unpooled = SessionBuilder().load(path), SessionBuilder().with_memory_pool(False).load(path)
    for session in (pooled, unpooled):
        session.run(["y"], feed)
    assert unpooled.engine.memory_usage() == ferrule.MemoryUsage(0, 0, 128_000, 1)
    assert (pooled.engine.trim(), pooled.engine.trim()) == (128_000, 0)
    with pytest.raises(MemoryError, match="the memory limit is 100000"):
        SessionBuilder().with_memory_limit(100_000).load(path).run(["y"], feed)
    with pytest.raises(ferrule.InvalidArgumentError, match="memory_limit cannot be -1"):
        SessionBuilder().with_memory_limit(-1).load(path)


def test_mixed_precision_rounds_the_weights_to_float16(path):
    rows, y = SessionBuilder().with_mixed_precision().load(path).run(None, FEED)
    np.testing.assert_equal(rows, ROWS.astype(np.float16).astype(np.float32), strict=True)
    assert_same(y, np.maximum(rows @ WEIGHTS["matrix"].astype(np.float16).astype(np.float32), 0))


def test_an_absent_device_needs_a_fallback(path):
    with pytest.raises(ferrule.UnsupportedError, match="no device 'abacus'"):
        SessionBuilder().with_providers(["abacus"]).load(path)
    messages = []
    builder = SessionBuilder().with_logger(ferrule.Logger(sink=lambda *message: messages.append(message)))
    session = builder.with_providers(["AbacusExecutionProvider", "CPUExecutionProvider"]).load(path)
    assert messages == [(ferrule.Severity.WARNING, "there is no device 'abacus'; falling back on 'cpu'")]
    assert session.engine.placement()[0] == ferrule.NodePlacement("rows", "Gather", "cpu")
    with pytest.raises(ferrule.InvalidArgumentError, match="a node 'columns'"):
        SessionBuilder().with_placement(ferrule.Placement(by_node={"columns": "cpu"})).load(path)


def repeating(kernel=None):
    def shape_rule(inputs, attributes):
        assert inputs[1] is None
        return [ferrule.TensorType(inputs[0].dtype, (inputs[0].shape[0] * attributes["times"],))]

    kernel = kernel or (lambda inputs, attributes: [np.tile(inputs[0], attributes["times"]) + inputs[2]])
    return ferrule.CustomOperator("Repeat", shape_rule, kernel, domain="mine")


REPEATING = parse(
    """g (float[N] x, float b) => (float[M] y, float[M] z) {
    long = mine.Repeat <times = 2> (x, "", b) y = Relu(long) z = mine.Repeat <times = 1> (x, "", b) }""",
    domains=[("mine", 1)],
).SerializeToString()


def test_a_python_operator_runs_on_dynamic_shapes():
    session = SessionBuilder().with_operator(repeating()).load(REPEATING)
    assert_same(session.run(["y"], {"x": [-3, 1], "b": 1}), [np.float32([0, 2, 0, 2])])
    assert_same(session.run(["y"], {"x": [4], "b": 0}), [np.float32([4, 4])])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda inputs, attributes: 1 / 0, r"(?s)node 'long' \(Repeat\): its kernel failed.*ZeroDivisionError"),
        (lambda inputs, attributes: inputs[0], "must return a list of 1 arrays"),
        (
            lambda inputs, attributes: [inputs[0]],
            r"returned float\[1\] for output 0, but its shape rule said float\[2\]",
        ),
    ],
)
def test_a_faulty_python_operator_fails_the_run(kernel, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        SessionBuilder().with_operator(repeating(kernel)).load(REPEATING).run(["y"], {"x": [1], "b": 0})


def test_a_python_operator_replaces_a_built_in_one_on_strings_and_in_an_engine_file():
    upper = ferrule.CustomOperator("Identity", lambda types, _: types, lambda xs, _: [[x.upper() for x in xs[0]]])
    network = ferrule.Network([upper])
    network.mark_output(network.add_operator("Identity", [network.add_input("x", object, [2])])[0])
    data = ferrule.Builder().build(network)
    (result,) = SessionBuilder().with_operator(upper).load(data).run(None, {"x": ["tea", "Scones"]})
    assert result.tolist() == ["TEA", "SCONES"]
    with pytest.raises(ferrule.UnsupportedError, match=r"ferrule\.custom\.Identity"):
        SessionBuilder().load(data)


@pytest.mark.parametrize("way", ["bytes", "stream", "network", "engine"])
def test_an_operator_replaces_a_function_of_the_model(way):
    model = parse(
        """g (float[2] x) => (float[2] y) { t = mine.Scale <by = 3> (x) y = mine.Flip(t) }
        <domain: "mine", opset_import: ["": 18]> Scale <by> (a) => (b) { b = Abs(a) }
        <domain: "mine", opset_import: ["": 18]> Flip (a) => (b) { b = Neg(a) }""",
        domains=[("mine", 1)],
    ).SerializeToString()
    scale = ferrule.CustomOperator("Scale", lambda types, _: types, lambda xs, given: [xs[0] * given["by"]], "mine")
    network = ferrule.Network.from_bytes(model, [scale])
    sources = {"bytes": model, "stream": Trickle(model), "network": network, "engine": ferrule.Builder().build(network)}
    session = SessionBuilder().with_operator(scale).load(sources[way])
    assert_same(session.run(None, {"x": [-1, 2]}), [np.float32([3, -6])])


def test_an_interrupt_in_a_python_kernel_stays_an_interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.

    def interrupted(inputs, attributes):
        raise KeyboardInterrupt

    session = SessionBuilder().with_operator(repeating(interrupted)).load(REPEATING)
    with pytest.raises(KeyboardInterrupt), contextlib.suppress(ferrule.Error):
        session.run(["y"], {"x": [1], "b": 0})


def test_independent_python_operators_meet_under_parallel_execution():
    barrier = threading.Barrier(2, timeout=30)

    def meet(inputs, attributes):
        barrier.wait()
        return [np.tile(inputs[0], attributes["times"])]

    builder = SessionBuilder().with_operator(repeating(meet)).with_intra_threads(1)
    session = builder.with_parallel_execution().with_inter_threads(2).load(REPEATING)
    assert_same(session.run(None, {"x": [1], "b": 0}), [np.float32([1, 1]), np.float32([1])])


def test_outputs_go_into_the_callers_arrays(path):
    session, y = SessionBuilder().load(path), np.empty((2, 200), np.float32)
    session.run_into({"y": y}, FEED)
    assert_same(y, EXPECTED[1])
    for wrong, message in [(y[:1], r"the tensor bound to it is float\[1,200\]"), (y.T, "C-contiguous")]:
        with pytest.raises(ferrule.InvalidArgumentError, match=message):
            session.run_into({"y": wrong}, FEED)


def test_an_asynchronous_run_gives_a_future_and_calls_back(path):
    called, done = [], threading.Event()
    future = (
        SessionBuilder().load(path).run_async(None, FEED, lambda *given: (called.extend(given), done.set()), "mine")
    )
    assert_same(future.result(), EXPECTED)
    assert done.wait(30)
    assert called == [future.result(), "mine", ""]


def test_an_endless_run_stops_when_told_or_when_its_time_is_up():
    session, options = load(ENDLESS), ferrule.RunOptions()
    future = session.run_async(None, {"x": 1}, run_options=options)
    assert not future.done()
    options.terminate = True
    with pytest.raises(ferrule.CancelledError, match="cancelled"):
        future.result()
    options.terminate, options.timeout = False, 0.02
    with pytest.raises(ferrule.CancelledError, match="deadline"):
        session.run(None, {"x": 1}, options)
