"""Libraries of operators that were written for ONNX Runtime."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import ferrule
from small_models import parse, scale_by_library

WORDS = "g (string[N] x) => (string[M] y) { w = test.library.Words(x) y = StringConcat(w, w) }"
CASES = {
    "a default attribute": ("g (float[N] x) => (float[N] y) { y = test.library.Scale(x) }", np.float32([1, 2]), [2, 4]),
    "an overload, between built-in nodes": (
        "g (float[N] x) => (int64[N] y) { i = Cast<to = 7>(x) s = test.library.Scale<factor = 5>(i) y = Neg(s) }",
        np.float32([1, 2]),
        [-5, -10],
    ),
    "in a subgraph": (
        """g (float[N] x) => (float[N] y) <bool yes = {1}> {
             y = If<then_branch = a () => (float[N] z) { z = test.library.Scale(x) },
                    else_branch = b () => (float[N] w) { w = Neg(x) }>(yes)
           }""",
        np.float32([3]),
        [6],
    ),
    "strings of a size that the data decides": (WORDS, np.array(["é b", "c"], object), ["éé", "bb", "cc"]),
}


@pytest.fixture
def load(operator_library, tmp_path):
    def load_model(model, engine=ferrule):
        options = engine.SessionOptions()
        # A library keeps the table of the engine that loads it, so each has a copy.
        options.register_custom_ops_library(str(shutil.copy(operator_library, tmp_path)))
        model = parse(model, domains=[("test.library", 1)]) if isinstance(model, str) else model
        return engine.InferenceSession(model.SerializeToString(), options)

    return load_model


@pytest.mark.parametrize("engine", [ferrule, onnxruntime])
@pytest.mark.parametrize(("text", "x", "expected"), CASES.values(), ids=CASES)
def test_operators_give_what_they_do_in_the_original(load, engine, text, x, expected):
    assert load(text, engine).run(None, {"x": x})[0].tolist() == expected


def test_a_session_is_pickled_and_shared_among_threads(load):
    session = pickle.loads(pickle.dumps(load(scale_by_library())))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(None, {"x": np.full(n, n, np.float32)})[0].tolist(), range(40))
    assert list(results) == [[3 * n + 10] * n for n in range(40)]


def test_the_error_of_a_kernel_names_its_node_and_the_session_goes_on(load):
    session = load(WORDS)
    with pytest.raises(ferrule.Error, match=r"Words.*there is no word"):
        session.run(None, {"x": [" "]})
    assert session.run(None, {"x": ["a"]})[0].tolist() == ["aa"]


def test_a_type_that_no_overload_takes_is_explained(load):
    with pytest.raises(ferrule.Error, match="input 0 must be float, but is double; or else"):
        load("g (double[N] x) => (double[N] y) { y = test.library.Scale(x) }")


@pytest.mark.parametrize(
    ("name", "reason"), [("absent.so", "cannot be loaded"), ("libm.so.6", "lacks RegisterCustomOps")]
)
def test_what_is_no_library_of_operators_is_refused_at_once(name, reason):
    with pytest.raises(ferrule.Error, match=reason):
        ferrule.SessionOptions().register_custom_ops_library(name)


def test_the_name_of_a_refused_library_is_made_printable(build_folder, tmp_path):
    path = tmp_path / os.fsdecode(b"a\xff\x1b.so")
    path.symlink_to((build_folder / "libferrule.so").resolve())
    with pytest.raises(ferrule.UnsupportedError, match=r"a\\xff\\u001b\.so' is no library of operators"):
        ferrule.SessionOptions().register_custom_ops_library(str(path))
