"""Engine files, from Python and from the command line."""

import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from onnx_suite import Case, case_folders
from small_models import assert_same, floats, of_nodes, parse

FILES = Path(__file__).parents[1] / "files"


@pytest.mark.parametrize("group", ["real", "reports"])
def test_shared_models_give_the_same_bits_and_are_not_packed_again(shared, tmp_path, group):
    messages = []
    options = ferrule.SessionOptions(logger=ferrule.Logger(sink=lambda _, message: messages.append(message)))

    def through_a_file(network):
        ferrule.Builder().build_to_file(network, tmp_path / "model.engine")
        return ferrule.InferenceSession(tmp_path / "model.engine", options)

    folders = case_folders(shared / "cases" / group)
    assert folders
    for folder in folders:
        Case(folder).check_round_trip(through_a_file)
    assert not [message for message in messages if "packed anew" in message]


def test_the_version_1_file_still_opens():
    """tests/files/README.md says how it was made. It must never be written again."""
    session = ferrule.InferenceSession(FILES / "version-1.engine", ferrule.SessionOptions(log_severity_level=3))
    assert [arg.shape for arg in session.get_inputs()] == [["batch", 1, 4, 4], []]
    assert session.get_modelmeta().custom_metadata_map == {"purpose": "format test"}
    image = np.arange(32, dtype=np.float32).reshape(2, 1, 4, 4) / 8
    windows = np.lib.stride_tricks.sliding_window_view(image[:, 0], (3, 3), (1, 2)).reshape(2, 4, 9)
    features = np.maximum(windows @ (np.arange(18).reshape(2, 9) - 6).T / 4, 0).transpose(0, 2, 1).reshape(2, 8)
    scores = (features @ (np.arange(8 * 520).reshape(8, 520) % 7 - 3)).astype(np.float32)
    for negate in (False, True):
        expected = [-scores if negate else scores, np.array(["one", "two"], object)]
        assert_same(session.run(None, {"image": image, "negate": negate}), expected)


def test_the_version_2_file_still_opens_with_its_levels(monkeypatch):
    monkeypatch.delenv("FERRULE_MATMUL_PRECISION", raising=False)
    weights = {"w": np.cos(np.arange(128 * 128)).astype(np.float16), "v": np.arange(128) % 5 - 2}
    weights = {name: values.astype(np.float32).reshape(128, -1) for name, values in weights.items()}
    feed = {"x": floats(192, 128)}
    stored = ferrule.InferenceSession(FILES / "version-2.engine", ferrule.SessionOptions(log_severity_level=3))
    assert_same(stored.run(None, feed), [feed["x"] @ weights["w"], feed["x"] @ weights["v"]], 1e-2)
    at_high = ferrule.SessionOptions(matmul_precision="high", log_severity_level=3)
    for own, asked in zip(
        stored.run(None, feed),
        ferrule.InferenceSession(FILES / "version-2.engine", at_high).run(None, feed),
        strict=True,
    ):
        np.testing.assert_array_equal(own, asked)


@pytest.fixture
def convolution(tmp_path):
    feed = {"x": floats(1, 32, 16, 16)}
    nodes = [onnx.helper.make_node("Conv", ["x", "w"], ["sums"]), onnx.helper.make_node("Relu", ["sums"], ["y"])]
    onnx.save(
        of_nodes(nodes, feed, ["y"], initializers=[numpy_helper.from_array(floats(64, 32, 3, 3), "w")]),
        tmp_path / "model.onnx",
    )
    np.save(tmp_path / "x.npy", feed["x"])
    return ferrule.InferenceSession(tmp_path / "model.onnx").run(None, feed)[0]


def test_a_file_built_for_one_instruction_set_runs_on_another(cli, tmp_path, convolution, monkeypatch):
    best = cli.json("build", "model.onnx", "-o", "best.engine")["instruction_set"]
    if best == "baseline":
        pytest.skip("this processor has only one instruction set")
    monkeypatch.setenv("FERRULE_ISA", "baseline")
    cli.run("build", "model.onnx", "-o", "baseline.engine")
    for isa in ("baseline", best):
        monkeypatch.setenv("FERRULE_ISA", isa)
        for file, built_for in [("baseline.engine", "baseline"), ("best.engine", best)]:
            assert ("packed anew" in cli.run("run", file, "x.npy", "-o", "y.npy").stderr) == (isa != built_for)
            assert_same(np.load(tmp_path / "y.npy"), convolution, 1e-4)


def test_every_command_takes_an_engine_file(cli, tmp_path, convolution):
    cli.run("build", "model.onnx", "-o", "model.engine", "--extra-output", "sums", "--workspace", "1kB")
    assert [output["name"] for output in cli.json("inspect", "model.engine")["outputs"]] == ["y", "sums"]
    kernels = {
        file: {row["kernel"] for row in cli.json("profile", file, "--runs", 1)["kernels"]}
        for file in ("model.onnx", "model.engine")
    }
    assert ("winograd" in kernels["model.onnx"], "winograd" in kernels["model.engine"]) == (True, False)
    assert cli.json("bench", "model.engine", "--runs", 1, "--copy", "--skip-weight-check")["runs"] == 1
    cli.run("build", "model.engine", "-o", "model.engine")
    cli.run("optimize", "model.engine", "-o", "again.onnx")
    cli.run("run", "again.onnx", "x.npy", "--select", "y", "-o", "y.npy")
    assert_same(np.load(tmp_path / "y.npy"), convolution)


def test_the_engine_options_of_the_command_line(cli, tmp_path, convolution):
    options = ["--mixed-precision", "--workspace", 0, "--parallel", "--no-memory-pool"]
    cli.run("run", "model.onnx", "x.npy", *options, "-o", "y.npy")
    assert 1e-4 < np.abs(np.load(tmp_path / "y.npy") - convolution).max() < 0.05
    assert "the memory limit is 2000" in cli.error("run", "model.onnx", "x.npy", "--memory-limit", "2kB")
    assert "the limit 'rank' is 3" in cli.error("run", "model.onnx", "x.npy", "--limit", "rank=3")
    assert "deadline" in cli.error("run", "model.onnx", "x.npy", "--timeout", 0)
    assert "no device 'abacus'" in cli.error("run", "model.onnx", "x.npy", "--providers", "abacus")
    assert "a node 'z'" in cli.error("inspect", "model.onnx", "--placement", "--place-node", "z=cpu")
    assert cli.json("inspect", "model.onnx", "--placement")[1] == {"node": "y", "op_type": "Relu", "device": "cpu"}


def test_an_engine_file_that_is_built_again_keeps_its_settings(cli, tmp_path, convolution):
    cli.run("build", "model.onnx", "-o", "first.engine", "--mixed-precision", "--optimization", "extended")
    cli.run("build", "first.engine", "-o", "second.engine")
    feed = {"x": floats(*ferrule.InferenceSession(tmp_path / "model.onnx").get_inputs()[0].shape)}
    full, first, second = (
        ferrule.InferenceSession(tmp_path / name).run(None, feed)[0].tobytes()
        for name in ("model.onnx", "first.engine", "second.engine")
    )
    assert second == first != full


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "-o", "model.engine", "--workspace", "-1"], "must be 0 or more"),
        (["run", "--memory-limit", "-5MB"], "must be 0 or more"),
        (["run", "--limit", "rank=-1"], "it takes NAME=NUMBER"),
        (["run", "--limit", "depth=1"], "there is no limit 'depth'; there are nesting"),
        (["inspect", "--dot", "--mixed-precision"], "need --optimized or --placement"),
        (["inspect", "--providers", "cpu"], "requires --placement"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(cli, arguments, message):
    assert message in cli.error(*arguments, "model.onnx", status=2)


def test_a_full_disk_leaves_the_old_file_whole(cli, tmp_path, convolution):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    (tmp_path / "model.engine").write_text("the old one")
    before = set(tmp_path.iterdir())
    command = [cli.program, "build", "model.onnx", "-o", "model.engine"]
    result = subprocess.run(command, cwd=tmp_path, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert "cannot write 'model.engine'" in result.stderr
    assert ((tmp_path / "model.engine").read_text(), set(tmp_path.iterdir())) == ("the old one", before)


def test_a_kill_in_the_middle_leaves_the_old_file_whole_and_nothing_else(cli, tmp_path, convolution):
    def die_at_50_kilobytes():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    (tmp_path / "model.engine").write_text("the old one")
    before = set(tmp_path.iterdir())
    command = [cli.program, "build", "model.onnx", "-o", "model.engine"]
    assert subprocess.run(command, cwd=tmp_path, preexec_fn=die_at_50_kilobytes).returncode == -signal.SIGXFSZ
    assert (tmp_path / "model.engine").read_text() == "the old one"
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files, so a temporary one is left")
    assert set(tmp_path.iterdir()) == before


def test_a_long_build_shows_a_bar_on_a_terminal(cli, tmp_path, convolution):
    """A pipe that is read late makes the build as long as need be."""
    os.mkfifo(tmp_path / "pipe")
    screen, terminal = pty.openpty()
    build = subprocess.Popen([cli.program, "build", "model.onnx", "-o", "pipe"], cwd=tmp_path, stderr=terminal)
    with (tmp_path / "pipe").open("rb") as pipe:
        with pytest.raises(subprocess.TimeoutExpired):
            build.wait(0.5)
        data = pipe.read()
    assert build.wait() == 0
    assert b"building [###" in os.read(screen, 1000)
    assert ferrule.Runtime().deserialize(data).io_tensors[1].shape == (1, 64, 14, 14)


def test_the_graph_is_drawn_before_and_after_optimization(cli, tmp_path):
    model = parse("""g (float[N, 2] x, bool c) => (float[N, 2] z) { sum = Add(x, x) y = Relu(sum)
        z = If(c) <then_branch = t () => (float[N, 2] a) { a = Neg(y) },
                   else_branch = e () => (float[N, 2] b) { b = Abs(y) }> }""")
    model.graph.node[0].name = 'a "name" \\ <b>'
    onnx.save(model, tmp_path / "model.onnx")
    before, after = (cli.run("inspect", "model.onnx", "--dot", *more).stdout for more in ([], ["--optimized"]))
    assert r'n3 [label="Add\na \"name\" \\ <b>", shape=box];' in before
    assert 'n3 -> n4 [label="float[?,2]"];' in before
    assert ("Add+Relu" in before, "Add+Relu" in after) == (False, True)
    assert after.count("subgraph cluster_") == 2


def test_contexts_take_buffers_addresses_and_arrays():
    network = ferrule.Network()
    network.mark_output(network.add_activation(network.add_input("x", np.float32, [-1, 3]), "relu"), "y")
    engine = ferrule.Runtime().deserialize(ferrule.Builder().build(network))
    assert engine.io_tensors == [
        ferrule.IoTensor(*names, np.float32, (-1, 3)) for names in [("x", "input"), ("y", "output")]
    ]
    x, y, context, stream = floats(2, 3), np.empty((2, 3), np.float32), engine.create_context(), ferrule.Stream()
    source, target = ferrule.DeviceBuffer(x.nbytes), ferrule.DeviceBuffer(x.nbytes)
    context.set_input_shape("x", x.shape)
    context.set_tensor_address("x", source)
    context.set_tensor_address("y", target.address)
    source.copy_from_host(x, stream)
    context.enqueue(stream)
    target.copy_to_host(y, stream)
    stream.synchronize()
    assert_same(y, np.maximum(x, 0))

    context.set_input("x", -x)
    context.bind_output("y", y)
    context.enqueue()
    ferrule.Stream.default().synchronize()
    assert_same([y, context.output("y")], [np.maximum(-x, 0)] * 2)
    assert context.tensor_shape("y") == (2, 3)
