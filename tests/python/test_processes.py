"""Standing in for onnxruntime, pickling, DLPack and Ctrl-C."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from conftest import output_of
from small_models import arithmetic, floats, of_nodes, parse

FEED = {"a": [[1, 2]], "b": [[10]]}
PROGRAM = """
import importlib.metadata, importlib.util, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.capi._pybind_state import get_available_providers
import ferrule

assert onnxruntime.InferenceSession is ferrule.InferenceSession and InvalidArgument is ferrule.InvalidArgumentError
assert importlib.util.find_spec("onnxruntime") is not None
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == "1.32.0"
if __name__ == "__main__":
    print(onnxruntime.InferenceSession(sys.argv[1]).run(["sum"], {"a": [[1, 2]], "b": [[10]]})[0].tolist())
"""


@pytest.mark.parametrize("form", [["program.py"], ["-m", "program"], ["-c", PROGRAM]], ids=["script", "module", "code"])
def test_an_unchanged_program_runs_on_ferrule(form, binding_models, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    printed = output_of(sys.executable, "-m", "ferrule", *form, binding_models / "sum.onnx", cwd=tmp_path)
    assert printed == "[[11.0, 12.0]]\n"


def test_a_script_finds_its_neighbours_and_keeps_its_exit_status(tmp_path):
    (tmp_path / "neighbour.py").write_text("STATUS = 7")
    (tmp_path / "script.py").write_text("import neighbour; raise SystemExit(neighbour.STATUS)")
    assert subprocess.run([sys.executable, "-m", "ferrule", tmp_path / "script.py"]).returncode == 7


def test_installing_late_is_warned_of_and_twice_is_harmless():
    code = "import onnxruntime, ferrule; " + "ferrule.install(); " * 2 + "print(__import__('onnxruntime').__version__)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, result.stderr.count("imported already")) == ("1.32.0\n", 1)


class Tagged(ferrule.InferenceSession):
    def __init__(self, model, options):
        super().__init__(model, options)
        self.tag = "mine"


def test_a_pickle_has_the_model_the_options_and_the_subclass(tmp_path):
    onnx.save(arithmetic(), path := tmp_path / "model.onnx")
    options = ferrule.SessionOptions(intra_op_num_threads=1)
    options.add_free_dimension_override_by_name("N", 1)
    session = Tagged(path, options)
    options.intra_op_num_threads = 5
    pickled = pickle.dumps(session)
    path.unlink()
    for other in (pickle.loads(pickled), copy.deepcopy(pickle.loads(pickled))):
        assert (other.tag, other.get_session_options().intra_op_num_threads) == ("mine", 1)
        assert other.get_inputs()[0].shape == [1, 2]
        assert other.run(["sum"], FEED)[0].tolist() == [[11, 12]]
    with pytest.raises(ferrule.FileError, match="has changed"):
        pickle.dumps(session)


def test_a_pickle_takes_in_external_data(tmp_path):
    feed, weight = {"x": floats(2, 64)}, onnx.numpy_helper.from_array(floats(64, 64), "w")
    model = of_nodes([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], feed, ["y"], initializers=[weight])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    session = ferrule.SessionBuilder().load(tmp_path / "model.onnx")
    pickled = pickle.dumps(session)
    (tmp_path / "weights").unlink()
    np.testing.assert_array_equal(pickle.loads(pickled).run(None, feed), session.run(None, feed))


def test_a_session_that_cannot_be_made_again_says_so():
    network = ferrule.Network.from_bytes(arithmetic().SerializeToString())
    with pytest.raises(ferrule.UnsupportedError, match="from a path or from bytes"):
        pickle.dumps(ferrule.InferenceSession(network))


def test_what_the_first_release_pickled_still_works():
    stored = Path(__file__).parents[1] / "files/release-0.1.pickle"
    options, config, squares, entropy = pickle.loads(stored.read_bytes())
    assert options == ferrule.SessionOptions(intra_op_num_threads=1)
    assert config == ferrule.BuilderConfig(mixed_precision=True)
    assert (squares(ferrule.ones(3), ferrule.zeros(3)).item(), entropy.training) == (3, False)


def test_run_options_pickle():
    options = ferrule.RunOptions(timeout=3)
    options.terminate, options.logid = True, "id"
    other = pickle.loads(pickle.dumps(options))
    assert (other.timeout, other.terminate, other.logid) == (3, True, "id")


def test_anything_that_speaks_dlpack_is_an_input():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    session = ferrule.InferenceSession(arithmetic().SerializeToString())
    assert session.run(["sum"], FEED | {"a": Foreign(np.float32([[1, 2]]))})[0].tolist() == [[11, 12]]
    with pytest.raises(ferrule.InvalidArgumentError, match="wrong type"):
        session.run(None, FEED | {"a": Foreign(np.float64([[1, 2]]))})


@pytest.mark.parametrize("call", ["session.run(None, {'x': [1]})", "context.run()"])
def test_ctrl_c_stops_a_run_and_a_handler_that_returns_does_not(call, binding_models):
    code = f"""
import os, signal, sys, threading, ferrule
session = ferrule.InferenceSession(sys.argv[1])
context = session.engine.create_context()
context.set_input("x", [1])
signal.signal(signal.SIGINT, signal.default_int_handler)
send = lambda number: threading.Timer(0.3, os.kill, [os.getpid(), number]).start()
signal.signal(signal.SIGUSR1, lambda *_: (print("handled"), send(signal.SIGINT)))
send(signal.SIGUSR1)
try:
    {call}
except KeyboardInterrupt:
    print("interrupted")
"""
    assert (
        output_of(sys.executable, "-c", code, binding_models / "endless.onnx", timeout=120) == "handled\ninterrupted\n"
    )


@pytest.mark.parametrize(
    "call", ["InferenceSession(path)", "InferenceSession(open(path, 'rb'))", "Builder().build(network)"]
)
def test_ctrl_c_stops_the_loading_of_a_model(call, tmp_path):
    # Each of these constants takes many seconds to fold, on the caller's thread or on a worker.
    layers = " ".join(
        f"f{i} = ConstantOfShape <value = float[1] {{{i + 1}}}> (wide) w{i} = Gemm <transB = 1> (f{i}, f{i})"
        f" x{i + 1} = MatMul (x{i}, w{i})"
        for i in range(200)
    )
    text = f"g (float[1, 4096] x0) => (x200) <int64[2] wide = {{4096, 4096}}> {{ {layers} }}"
    onnx.save(parse(text), tmp_path / "model.onnx")
    code = f"""
import os, signal, sys, threading, ferrule
path, network = sys.argv[1], ferrule.Network.from_file(sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    ferrule.{call}
except KeyboardInterrupt:
    print("interrupted")
"""
    assert output_of(sys.executable, "-c", code, tmp_path / "model.onnx", timeout=60) == "interrupted\n"
