"""Whatever a model calls its parts, the names stay text wherever they are written."""

import json
import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from conftest import ROOT
from small_models import assert_same

ODD = '"\\\n<script>&\x1b[2J\x9b\u202eé'.encode() + b"\xff"
IN_PYTHON = ODD.decode(errors="surrogateescape")
IN_JSON = ODD.decode(errors="replace")
SHOWN = r'"\\n<script>&\u001b[2J\u009b\u202eé\xff'
X = np.float32([[1, 2]])


def odd_model(op_type="Mul"):
    """Each name is a letter and ODD. The onnx package refuses that, so it is put in afterwards."""
    mark = "#" * len(ODD)
    graph = helper.make_graph(
        [helper.make_node(op_type.replace("#", mark), ["x" + mark, "w" + mark], ["y" + mark], "n" + mark)],
        "g" + mark,
        [helper.make_tensor_value_info("x" + mark, TensorProto.FLOAT, ["d" + mark, 2])],
        [helper.make_tensor_value_info("y" + mark, TensorProto.FLOAT, ["d" + mark, 2])],
        [numpy_helper.from_array(np.float32([3, 4]), "w" + mark)],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)], producer_name=mark)
    helper.set_model_props(model, {"k" + mark: "v" + mark})
    return model.SerializeToString().replace(mark.encode(), ODD)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(odd_model())
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "model.onnx"


def assert_is_harmless(text):
    assert all(line.isprintable() for line in text.split("\n")), ascii(text)


@pytest.mark.parametrize(
    ("arguments", "letters"),
    [
        (["inspect"], "xydgkv"),
        (["inspect", "--placement"], "n"),
        (["run", "x.npy"], "y"),
        (["bench", "--runs", 1], "x"),
        (["profile", "--runs", 1, "--nodes"], "n"),
    ],
)
def test_on_the_terminal_and_in_json(cli, path, arguments, letters):
    command = arguments[0], path, *arguments[1:]
    text, as_json = cli.run(*command).stdout, cli.run(*command, "--json").stdout
    assert_is_harmless(text + as_json)
    for letter in letters:
        assert letter + SHOWN in text
        assert json.dumps(letter + IN_JSON) in json.dumps(json.loads(as_json))


def test_in_dot(cli, path):
    drawing = cli.run("inspect", path, "--dot").stdout
    assert_is_harmless(drawing)
    label = r'"(?:[^"\\]|\\.)*"'
    for line in drawing.splitlines()[3:-1]:
        assert re.fullmatch(rf"  n\d+( -> n\d+)? \[label={label}(, shape=\w+)?\];", line)
    assert "x" + SHOWN.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") in drawing


def test_in_files_of_outputs_and_traces(cli, path, tmp_path):
    cli.run("run", path, "x.npy", "-o", "out.json")
    assert json.loads((tmp_path / "out.json").read_bytes()) == {"y" + IN_JSON: [[3, 8]]}
    cli.run("run", path, "x.npy", "-o", "out.npz")
    assert_same(list(np.load(tmp_path / "out.npz").values()), [np.float32([[3, 8]])])
    cli.run("profile", path, "--runs", 1, "--trace", "trace.json")
    assert json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"][0]["name"] == "n" + IN_JSON


def test_strings_that_a_model_returns(cli, tmp_path):
    node = helper.make_node("Constant", [], ["y"], value_string=ODD)
    graph = helper.make_graph([node], "g", [], [helper.make_tensor_value_info("y", TensorProto.STRING, [])])
    (tmp_path / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    assert cli.run("run", "model.onnx").stdout == f'y: string[] "{SHOWN}"\n'


def test_in_errors(cli, path):
    assert cli.error("run", path) == f"ferrule: error: inputs are missing: 'x{SHOWN}'\n"
    for fail in (
        lambda: ferrule.InferenceSession(path).run(None, {}),
        lambda: ferrule.InferenceSession(odd_model("#")),
    ):
        with pytest.raises(ferrule.Error, match=re.escape(SHOWN.partition("<")[2])) as error:
            fail()
        assert_is_harmless(str(error.value))


def test_a_session_takes_back_the_names_that_it_gives(path, tmp_path):
    options = ferrule.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session = ferrule.InferenceSession(path, options)
    x, y = "x" + IN_PYTHON, "y" + IN_PYTHON
    assert session.get_inputs() == [ferrule.NodeArg(x, "tensor(float)", ["d" + IN_PYTHON, 2])]
    assert session.get_modelmeta().custom_metadata_map == {"k" + IN_PYTHON: "v" + IN_PYTHON}
    assert [node.node for node in session.engine.placement()] == ["n" + IN_PYTHON]
    assert_same(session.run([y], {x: X}), [np.float32([[3, 8]])])
    assert json.loads(session.engine.take_profile().chrome_trace())["traceEvents"][0]["name"] == "n" + IN_JSON

    binding, result = session.io_binding(), np.empty_like(X)
    binding.bind_cpu_input(x, X)
    binding.bind_ortvalue_output(y, ferrule.OrtValue.ortvalue_from_numpy(result))
    session.run_with_iobinding(binding)
    assert result.tolist() == [[3, 8]]
    assert json.loads(Path(session.end_profiling()).read_bytes())[0]["name"] == f"n{IN_PYTHON}_kernel_time"

    context = session.engine.create_context()
    context.set_input_shape(x, (5, 2))
    assert context.tensor_shape(y) == (5, 2)


def test_in_networks_and_modules(path, tmp_path):
    assert ferrule.Network.from_file(path).tensor("y" + IN_PYTHON).name == "y" + IN_PYTHON
    module = ferrule.Module.from_onnx(path, frozen="w" + IN_PYTHON)
    assert [weight.requires_grad for weight in module.parameters()] == [False]
    assert [weight.requires_grad for weight in module.freeze("w" + IN_PYTHON, False).parameters()] == [True]
    assert list(module.state_dict()) == ["w" + IN_PYTHON]
    module.load_state_dict({"w" + IN_PYTHON: np.float32([5, 6])})
    assert module(**{"x" + IN_PYTHON: X}).tolist() == [[5, 12]]
    with pytest.raises(ferrule.InvalidArgumentError, match="is not UTF-8, so safetensors cannot hold it"):
        ferrule.save_checkpoint(tmp_path / "checkpoint", module)


def test_in_a_chart():
    chart = runpy.run_path(str(ROOT / "bench/chart.py"))["speedup_chart"](IN_PYTHON, [IN_PYTHON], {IN_PYTHON: [2.0]})
    texts = [element.text for element in ElementTree.fromstring(chart.encode()) if element.tag.endswith("text")]
    assert texts == [r'"\\n<script>&\x1b[2J\x9b\u202eé\udcff'] * 3 + ["2.00"]
