"""The command line and onnxruntime.dll of the MinGW build, under Wine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conftest import ROOT, output_of
from onnx_suite import GROUPS, suite_folders

WINE = {"WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}


@pytest.fixture(scope="module")
def windows_build():
    if "FERRULE_WINDOWS_BUILD" not in os.environ:
        pytest.skip("`make test-windows` runs this")
    return Path(os.environ["FERRULE_WINDOWS_BUILD"]).resolve()


def test_the_conformance_cases_pass_as_they_do_here(build_folder, windows_build):
    folders = [os.path.relpath(suite_folders(group)[0].parent) for group in GROUPS]

    def failures(*command):
        result = subprocess.run([*command, "check", "--json", *folders], capture_output=True, env=os.environ | WINE)
        report = json.loads(result.stdout)
        assert report["passed"] > 2000
        # Ten random bits match now and then.
        return {each["case"].replace("\\", "/") for each in report["failures"] if "bernoulli" not in each["case"]}

    assert failures("wine", windows_build / "ferrule.exe") == failures(build_folder / "ferrule")


def test_the_command_line_takes_any_name(windows_build, digits, cli, tmp_path):
    shutil.copy(digits / "model.onnx", tmp_path / "模型 é.onnx")
    shutil.copy(digits / "seven.png", tmp_path / "семь 😀.png")
    for arguments in (
        ["build", "模型 é.onnx", "-o", "μηχανή.engine"],
        ["run", "μηχανή.engine", "image=семь 😀.png"],
        ["run", "μηχανή.engine", "семь 😀.png", "-o", "結果.npy"],
    ):
        output_of("wine", windows_build / "ferrule.exe", *arguments, cwd=tmp_path, environment=WINE)
    cli.run("run", "模型 é.onnx", "семь 😀.png", "-o", "here.npy")
    np.testing.assert_allclose(np.load(tmp_path / "結果.npy"), np.load(tmp_path / "here.npy"), atol=1e-5)


def test_a_client_of_the_dll_prints_what_one_of_the_original_does(
    original, compile_for_original, operator_library, windows_build, binding_models, tmp_path
):
    paths = [f"-L{original}/lib", f"-Wl,-rpath,{original}/lib", "-Wl,--allow-shlib-undefined"]
    expected = output_of(
        compile_for_original("binding_replay", *paths, "-lonnxruntime"), operator_library, cwd=binding_models
    )
    place = shutil.copytree(binding_models, tmp_path / "données")
    shutil.copy(windows_build / "onnxruntime/onnxruntime.dll", place)
    headers = next(original.glob("include/**/onnxruntime_cxx_api.h")).parent
    mingw = ["x86_64-w64-mingw32-g++-posix", "-std=gnu++17", "-static", "-include", "windows.h", f"-I{headers}"]
    programs = ROOT / "tests/programs"
    output_of(*mingw, programs / "operator_library.cpp", "-shared", "-o", "operators.dll", cwd=place)
    output_of(*mingw, programs / "binding_replay.cpp", "onnxruntime.dll", "-o", "replay.exe", cwd=place)
    assert output_of("wine", "replay.exe", "operators.dll", cwd=place, environment=WINE) == expected
