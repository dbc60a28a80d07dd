"""The checks of a GPU, on the simulated one and on a real one, and what is said when there is none."""

import os
import shutil
import sys

import onnx
import pytest

import ferrule
from conftest import ROOT, output_of

CHECKS = [sys.executable, "-m", "pytest", "-q", ROOT / "tests/gpu", "--ignore", ROOT / "tests/gpu/test_models.py"]


def test_the_checks_pass_on_the_simulated_gpu(build_folder):
    printed = output_of(*CHECKS, environment={"FERRULE_CUDA_PLUGIN": build_folder / "libferrule_simulated_gpu.so"})
    assert "passed" in printed
    assert "no device 'cuda'" not in printed


def test_the_checks_pass_on_a_real_gpu():
    if "cuda" not in ferrule.available_devices() or "FERRULE_CUDA_PLUGIN" in os.environ:
        pytest.skip("this needs a GPU")
    assert "passed" in output_of(*CHECKS)


def absence_of_cuda(program, plugin=""):
    lines = output_of(program, "devices", environment={"FERRULE_CUDA_PLUGIN": plugin}).splitlines()
    assert lines[0].startswith("cpu")
    return lines[1].removeprefix("cuda").strip()


def test_a_missing_or_wrong_plugin_is_named(build_folder, tmp_path):
    alone = shutil.copy(build_folder / "ferrule", tmp_path)
    assert "the plug-in libferrule_cuda.so is not installed" in absence_of_cuda(alone)
    assert "the library cannot be loaded" in absence_of_cuda(alone, tmp_path / "absent.so")
    assert "is not the plug-in of this version" in absence_of_cuda(alone, build_folder / "libferrule.so")


def test_the_plugin_loads_and_names_what_it_lacks(build_folder, prefix):
    if not (build_folder / "libferrule_cuda.so").exists():
        pytest.skip("the plug-in is built only where the CUDA toolkit is found")
    found = absence_of_cuda(prefix / "bin/ferrule")
    assert found == absence_of_cuda(build_folder / "ferrule", build_folder / "libferrule_cuda.so")
    assert "NVIDIA driver" in found or "compute capability" in found


def test_the_library_needs_nothing_of_cuda(build_folder):
    assert "libcu" not in output_of("ldd", build_folder / "libferrule.so")


def test_asking_for_an_absent_gpu_says_why(cli, digits, monkeypatch):
    monkeypatch.setenv("FERRULE_CUDA_PLUGIN", "absent.so")
    assert [device["available"] for device in cli.json("devices")] == [True, False]
    error = cli.error("run", digits / "model.onnx", digits / "seven.png", "--providers", "cuda")
    assert "there is no device 'cuda' (the library cannot be loaded" in error


def test_the_command_line_places_by_size_and_allows_tf32(cli, digits, build_folder, monkeypatch):
    monkeypatch.setenv("FERRULE_CUDA_PLUGIN", str(build_folder / "libferrule_simulated_gpu.so"))
    small = '<opset_import: ["" : 21]> g (float[100] x) => (float[100] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(small), cli.folder / "small.onnx")
    inspect = ["inspect", "--placement", "small.onnx", "--providers", "cuda", "--least-bytes"]
    assert "cuda" in cli.run(*inspect, 400).stdout
    assert "cuda" not in cli.run(*inspect, 401).stdout
    run = ["run", digits / "model.onnx", digits / "seven.png", "--providers", "cuda"]
    exact, rounded = (cli.json(*run, *flag) for flag in ([], ["--tf32"]))
    assert exact != rounded
