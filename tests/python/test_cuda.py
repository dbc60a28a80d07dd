"""The checks of a GPU, on the simulated one and on a real one, and what is said when there is none."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import ferrule
from conftest import ROOT, output_of

CHECKS = [sys.executable, "-m", "pytest", "-q", ROOT / "tests/gpu", "--ignore", ROOT / "tests/gpu/test_models.py"]


@pytest.fixture(scope="module")
def simulated(build_folder):
    return {"FERRULE_CUDA_PLUGIN": build_folder / "libferrule_simulated_gpu.so"}


@pytest.fixture(scope="module")
def collection(simulated, build_folder, tmp_path_factory):
    """What the checks, which pass on the simulated GPU, give to NVRTC and cuDNN."""
    folder = tmp_path_factory.mktemp("collection")
    environment = simulated | {"FERRULE_SIMULATED_COLLECTION": folder}
    assert "no device 'cuda'" not in output_of(*CHECKS, environment=environment)
    output_of(build_folder / "ferrule_tests", "--gtest_filter=*Gpu*:Cpu*", environment=environment)
    return folder


def test_the_checks_pass_on_the_simulated_gpu(collection):
    assert {path.suffix for path in collection.iterdir()} == {".chain", ".convolution", ".attention"}


def test_they_pass_when_the_libraries_refuse_at_random(simulated):
    chosen = ["-k", "gradients or test_every_check or (test_case and (onv or emm or atmul or lstm))"]
    assert "passed" in output_of(*CHECKS, *chosen, environment=simulated | {"FERRULE_SIMULATED_REFUSALS": 0.5})


def test_chains_compute_the_same_when_their_source_is_compiled(simulated, tmp_path):
    compiler = f"c++ -std=c++20 -shared -fPIC -I{ROOT}/include -I{ROOT}/src"
    environment = simulated | {"FERRULE_SIMULATED_COMPILER": compiler}
    output_of(*CHECKS, "-k", "test_every_check or test_where or test_prelu", environment=environment, cwd=tmp_path)
    assert len(list(tmp_path.glob("chain-*.so"))) > 5


def refused_without_gpu(build_folder, files):
    program = build_folder / "ferrule_plan_without_gpu"
    if not program.exists():
        pytest.skip("this needs the CUDA toolkit")
    count = min(os.cpu_count(), len(files))
    with ThreadPoolExecutor(count) as threads:
        lines = "".join(threads.map(lambda first: output_of(program, *files[first::count]), range(count))).splitlines()
    assert len(lines) == len(files)
    return [line for line in lines if line.endswith("refused")]


def test_nvrtc_compiles_every_chain_without_a_stack_frame(collection, build_folder):
    assert refused_without_gpu(build_folder, sorted(collection.glob("*.chain"))) == []


def test_cudnn_has_an_engine_for_each_graph_of_the_device_check(simulated, build_folder, tmp_path):
    environment = simulated | {"FERRULE_SIMULATED_COLLECTION": tmp_path}
    output_of(build_folder / "ferrule", "devices", "--check", environment=environment)
    assert refused_without_gpu(build_folder, [*tmp_path.glob("*.convolution"), *tmp_path.glob("*.attention")]) == []


def test_a_client_of_the_original_library_uses_any_gpu(
    simulated, original, compile_for_original, prefix, binding_models
):
    paths = [f"-L{original}/lib", f"-Wl,-rpath,{original}/lib", "-Wl,--allow-shlib-undefined"]
    client = compile_for_original("onnxruntime_cuda_client", *paths, "-lonnxruntime")

    def lines(ordinal, environment):
        command = [prefix / "bin/ferrule", "exec", "--", client, ordinal]
        return output_of(*command, environment=environment, cwd=binding_models).splitlines()

    assert lines(1, simulated) == [
        "CUDAExecutionProvider",
        "made on Cuda 1: 2 3",
        "given on Cuda 1: 3 4",
        "returned on Cpu 0: 3 4",
    ]
    assert lines(2, simulated)[1] == "there is no device 'cuda:2' (the GPUs are numbered from 0 to 1)"
    assert lines(0, {"FERRULE_CUDA_PLUGIN": "absent.so"})[0] == "CPUExecutionProvider"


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
    assert "nothing can be checked: there is no device" in cli.error("devices", "--check")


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
