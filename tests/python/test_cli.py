"""The command line, with files that NumPy and the onnx package write and read."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from small_models import assert_same, floats, parse, tensor_identity

DIFFERENCE = parse("g (float[N, 2] a, float[N, 2] b) => (difference, sum) { difference = Sub(a, b) sum = Add(a, b) }")
A, B = np.float32([[5, 7]]), np.float32([[1, 2]])


@pytest.mark.parametrize("label", ["two", "four", "seven"])
def test_the_demo_reads_its_pictures(cli, digits, label):
    arguments = ["run", digits / "model.onnx", digits / f"{label}.png", "--top", 3, "--labels", digits / "labels.txt"]
    (top,) = cli.json(*arguments)["top"]
    assert top[0]["label"] == label
    assert top[0]["score"] > 0.5 > top[1]["score"] >= top[2]["score"]
    assert cli.run(*arguments).stdout.splitlines()[0].endswith(label)


@pytest.mark.parametrize(
    "array",
    [
        floats(2, 3),
        np.asfortranarray(floats(2, 3, 4)),
        floats(3).astype(">f8"),
        floats(3).astype(np.float16),
        (floats(2) + 2j).astype(">c8"),
        np.array(7),
        np.zeros((0, 2), np.uint16),
        np.array([True, False]),
        np.array([["größe", ""], ["😀", "b"]], ">U5", order="F"),
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_numpy_files(read_back, tmp_path, array, write):
    name = "x.npy" if write is np.save else "x.npz"
    write(tmp_path / name, array)
    dtype = array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(read_back(dtype, None, name), array.astype(dtype), strict=True)


def test_an_array_is_fitted_to_the_input_if_nothing_is_lost(cli, save, read_back, tmp_path):
    np.save(tmp_path / "x.npy", [1.0, 300.0])
    assert_same(read_back(np.int64, ["N", 2], "x.npy"), np.int64([[1, 300]]))
    assert "x.npy: 300 is not a value of the type uint8" in cli.error("run", save(tensor_identity(np.uint8)), "x.npy")


@pytest.mark.parametrize(
    "arguments",
    [["a.npy", "b.csv"], ["b.csv", "a=a.npy"], ["both.npz"], ["both.json"], ["b.pb", "a.npy"], ["a=both.npz", "b.pb"]],
)
def test_files_find_their_inputs(cli, save, tmp_path, arguments):
    np.save(tmp_path / "a.npy", A)
    np.savetxt(tmp_path / "b.csv", B)
    np.savez(tmp_path / "both.npz", b=B, a=A)
    (tmp_path / "both.json").write_text(json.dumps({"b": B.tolist(), "a": A.tolist()}))
    onnx.save_tensor(numpy_helper.from_array(B, "b"), tmp_path / "b.pb")
    assert cli.json("run", save(DIFFERENCE), *arguments) == {"difference": [[4, 5]], "sum": [[6, 9]]}


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("1,2,3,4\n5,6,7,8", ["N", 1, 2, 2], (2, 1, 2, 2)),
        ("1,2\n3,4", ["N", 1, 2, 2], (1, 1, 2, 2)),
        ("1\n2\n3\n4", [1, 4], (1, 4)),
        ("1,2,3", ["N"], (3,)),
        ("1", [], ()),
    ],
)
def test_a_table_takes_the_shape_of_the_input(read_back, tmp_path, text, shape, expected):
    (tmp_path / "x.csv").write_text(text)
    assert_same(read_back(np.int64, shape, "x.csv"), 1 + np.arange(np.prod(expected, dtype=int)).reshape(expected))


def test_columns_go_to_the_inputs_that_they_name(cli, save, read_back, tmp_path):
    (tmp_path / "x.csv").write_text("id;b;a\nfirst;0,5;2\nsecond;1;4\n")
    model = parse("g (float[N, 1] a, float[N, 1] b) => (y) { y = Sub(a, b) }")
    assert cli.json("run", save(model), "x.csv") == {"y": [[1.5], [3]]}
    assert_same(read_back(np.float32, ["N", 2], "--columns", "a,b", "x.csv"), np.float32([[2, 0.5], [4, 1]]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_and_paths_from_windows(cli, tmp_path, encoding):
    folder = tmp_path / "Mes données (2)"
    folder.mkdir()
    onnx.save(DIFFERENCE, folder / "modèle 1.onnx")
    files = {
        "é a.txt": "Mesures d'été\n\nlongueur\tlargeur\n5,5\t7\n\t\n",
        "é b.json": "\n[\n  [1, 2]\n]\n",
        "é noms.txt": "café \n\nthé vert\n\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding, newline="\r\n")
    a, b, labels = (folder / name for name in files)
    (top,) = cli.json("run", folder / "modèle 1.onnx", a, f"b={b}", "--labels", labels, "-o", folder / "é.npz")["top"]
    assert [(entry["label"], entry["score"]) for entry in top] == [("thé vert", 5), ("café", 4.5)]
    assert np.load(folder / "é.npz")["sum"].tolist() == [[6.5, 9]]


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("1.234;5", "may mark decimals or thousands; choose with --decimal", ["--decimal", "comma"], [[1234, 5]]),
        ("0,1,2\n5,6,7", "choose with --header", ["--header", "yes"], [[5, 6, 7]]),
        ("id,age\nfirst,3", "--columns chooses the columns to read", ["--columns", "age"], [[3]]),
    ],
)
def test_a_doubtful_table_names_the_option_for_it(cli, save, read_back, tmp_path, text, message, options, expected):
    (tmp_path / "x.csv").write_text(text)
    assert message in cli.error("run", save(tensor_identity(np.float32)), "x.csv")
    assert read_back(np.float32, None, *options, "x.csv").tolist() == expected


def test_outputs_go_to_every_kind_of_file(cli, save, tmp_path):
    np.savez(tmp_path / "in.npz", a=A, b=B)
    readers = {
        "out.npz": lambda path: np.load(path)["sum"],
        "out.json": lambda path: np.float32(json.loads(path.read_text())["sum"]),
        "out.csv": lambda path: np.loadtxt(path, np.float32, delimiter=",", ndmin=2),
        "out.pb": lambda path: numpy_helper.to_array(onnx.load_tensor(path)),
    }
    for name, read in readers.items():
        cli.run("run", save(DIFFERENCE), "--select", "sum", "in.npz", "-o", name)
        assert_same(read(tmp_path / name), A + B)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.npy"], "cannot open 'absent.npy'"),
        (["a.npy"], "'b'"),
        (["c=a.npy"], "no input 'c'; it takes: a, b"),
        (["a=a.npy", "a=a.npy"], "given twice"),
        (["a.npy"] * 3, "more files than inputs"),
        (["model.onnx"], "the name must end in"),
        (["objects.npy"], "pickled"),
        (["wide.csv"], "1 rows of 3 columns do not fit the input a: tensor(float) [N,2]"),
        (["a.npy", "a.npy", "-o", "out.npy"], "choose with --select among: difference, sum"),
        (["a.npy", "a.npy", "-o", "absent/out.npz"], "cannot write 'absent/out.npz'"),
        (["a.npy", "a.npy", "--labels", "wide.csv"], "it has 1 lines, but output 'difference' has 2 classes"),
    ],
)
def test_mistakes_are_explained(cli, save, tmp_path, arguments, message):
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "objects.npy", np.array([None]))
    (tmp_path / "wide.csv").write_text("1,2,3")
    assert message in cli.error("run", save(DIFFERENCE), *arguments)


@pytest.mark.parametrize("arguments", [[], ["fly"], ["run"], ["run", "m", "--top", 0], ["run", "m", "--resize", "big"]])
def test_wrong_usage_has_its_own_status(cli, arguments):
    assert "help" in cli.error(*arguments, status=2)


def test_the_version_is_that_of_the_package(cli):
    assert cli.run("--version").stdout.split() == ["ferrule", ferrule.__version__]


def test_inspect_describes_a_model_that_cannot_run(cli, save):
    text = "g (float[N, ?, 3] x) => (float[] y) <float[2] w = {1, 2}> { a = acme.Foo(x, w) y = Softmax(a) }"
    report = cli.json("inspect", save(parse(text, opset=11, domains=[("acme", 1)])))
    assert report["inputs"] == [{"name": "x", "type": "tensor(float)", "shape": ["N", None, 3]}]
    assert report["outputs"][0]["shape"] is None
    assert report["metadata"]["opsets"] == {"ai.onnx": 11, "acme": 1}
    assert report["constant_elements"] == 2
    assert report["operators"] == {"Softmax": 1, "acme.Foo": 1}
    assert report["unsupported"] == {"acme.Foo": 1}
    assert "unsupported:\n  acme.Foo: 1" in cli.run("inspect", "model.onnx").stdout


def test_bench_makes_up_the_inputs(cli, digits):
    report = cli.json("bench", digits / "model.onnx", "--dim", "batch=4", "--runs", 20, "--threads", 3)
    assert (report["inputs"], report["runs"], report["threads"]) == ({"image": [4, 1, 8, 8]}, 20, 3)
    percentiles = [report["latency_ms"][key] for key in ("min", "p50", "p90", "p99", "max")]
    assert percentiles == sorted(percentiles)
    assert min(report["load_ms"], report["first_run_ms"], report["peak_memory_bytes"]) > 0
    assert "p99" in cli.run("bench", digits / "model.onnx", digits / "two.png", "--seconds", 0).stdout
    assert "no input has a dimension 'bach'" in cli.error("bench", digits / "model.onnx", "--dim", "bach=4")


def test_profile_accounts_for_every_step(cli, digits, tmp_path):
    report = cli.json("profile", digits / "model.onnx", "--runs", 3, "--nodes", "--trace", "trace.json")
    assert sum(row["share"] for row in report["kernels"]) == pytest.approx(1)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [row["node"] for row in report["kernels"]]
    assert sum(event["args"]["flops"] for event in events) >= 2 * (64 * 64 + 64 * 10)


def test_profile_counts_the_tasks_for_other_machines(cli, tmp_path):
    onnx.save(parse("g (float[512, 512] x) => (float[512, 512] y) { y = Erf(x) }"), tmp_path / "model.onnx")
    alone, many = (
        cli.json("profile", "model.onnx", "--runs", 1, "--threads", 1, *cores) for cores in ([], ["--cores", 4])
    )
    assert [row["tasks"] for row in alone["kernels"]] == [1]
    assert "speedup" not in alone
    assert many["kernels"][0]["tasks"] >= 4
    assert (many["cores"], many["speedup"]) == (4, many["kernels"][0]["speedup"])


def test_check_reports_each_failing_case(cli, tmp_path):
    for name, expected in {"right": -A, "off": -A + np.float32([0, 0.1]), "shape": -A[0]}.items():
        data = tmp_path / "cases" / name / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(parse("g (float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }"), data.parent / "model.onnx")
        onnx.save_tensor(numpy_helper.from_array(A), data / "input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(expected), data / "output_0.pb")
    report = cli.json("check", "cases", status=1)
    assert (report["cases"], report["passed"]) == (3, 1)
    assert "element 1 is -7 instead of -6.9" in report["failures"][0]["reason"]
    assert "the shape is [1,2] instead of [2]" in report["failures"][1]["reason"]
    assert cli.run("check", "cases/right", "cases/off", "--atol", 0.2).stdout == "2 of 2 cases pass\n"
    (tmp_path / "cases/off/data.json").write_text('{"rtol": 0.1}')
    cli.run("check", "cases/off")
    (tmp_path / "cases/off/data.json").write_text('{"rtol": "loose"}')
    assert 'data.json: expected a number, but found "loose"' in cli.run("check", "cases/off", status=1).stdout
