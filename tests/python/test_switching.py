"""What is asked to run on Ferrule really does, and ONNX Runtime's own tools stay as they are."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import ferrule
from conftest import output_of
from small_decoders import save_decoder

LOAD_BY_PATH = """
import ctypes, sys
ctypes.CDLL(sys.argv[1])
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libonnxruntime" in line})
"""

TOOLS = """
import sys, onnx
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.tools.onnx_model_utils import optimize_model
from pathlib import Path
source, folder = map(Path, sys.argv[1:])
folder.mkdir()
quantize_dynamic(source, folder / "dynamic.onnx")
quantizer = MatMulBnb4Quantizer(onnx.load(source), 1, 32)
quantizer.process()
onnx.save(quantizer.model.model, folder / "bnb4.onnx")
optimize_model(source, folder / "optimized.onnx")
import onnxruntime
print(onnxruntime.InferenceSession.__module__)
"""

NOT_SERVED = {
    "Ferrule has no execution providers to load, list or choose among": """OrtDeviceMemoryType OrtDeviceVendorId
        OrtEpAssignedNode OrtEpAssignedSubgraph OrtEpDevice OrtExecutionProviderDevicePolicy OrtHardwareDevice
        OrtHardwareDeviceType OrtMemoryInfoDeviceType OrtSyncStream copy_tensors get_ep_devices
        register_execution_provider_library unregister_execution_provider_library""",
    "engine files stand in place of compiled models and packages": """ModelCompiler ModelPackage
        ModelPackageComponentContext ModelPackageContext ModelPackageOptions ModelPackageWriteMode OrtCompileApiFlags
        OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo""",
    "there are no sparse tensors or adapters": "AdapterFormat LoraAdapter OrtSparseFormat SparseTensor",
    "the process has one pool of threads, and a session its own memory and logger": """OrtArenaCfg
        create_and_register_allocator create_and_register_allocator_v2 set_global_thread_pool_sizes
        set_default_logger_callback""",
    "they describe the original's build": """cuda_version get_build_info get_version_string has_collective_ops
        package_name print_debug_info version""",
    "they are left over from its imports": "SessionIOBinding contextlib import_capi_exception onnxruntime_validation",
}


@pytest.fixture
def original_library():
    return next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so*"))


@pytest.mark.parametrize("by_command", [True, False])
def test_a_library_that_is_loaded_by_its_path_is_replaced(by_command, build_folder, original_library):
    launcher = (
        [build_folder / "ferrule", "exec", "--", sys.executable] if by_command else [sys.executable, "-m", "ferrule"]
    )
    loaded = output_of(*launcher, "-c", LOAD_BY_PATH, original_library).split()
    assert [Path(path).parent for path in loaded] == [(build_folder / "onnxruntime").resolve()]


def test_the_original_is_warned_of_if_it_is_loaded_after_all(build_folder):
    command = [build_folder / "ferrule", "exec", "--", sys.executable, "-c", "import onnxruntime; exit(7)"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "ONNX Runtime itself has been loaded" in result.stderr) == (7, True)


def test_a_program_that_does_not_exist(build_folder):
    result = subprocess.run([build_folder / "ferrule", "exec", "--", "no such program"], capture_output=True, text=True)
    assert (result.returncode, "cannot run 'no such program'" in result.stderr) == (1, True)


def test_sessions_announce_themselves_when_asked(digits, monkeypatch, capfd):
    ferrule.InferenceSession(digits / "model.onnx")
    assert capfd.readouterr().err == ""
    monkeypatch.setenv("FERRULE_ANNOUNCE", "1")
    ferrule.InferenceSession(digits / "model.onnx", ferrule.SessionOptions(log_severity_level=4))
    assert f"Ferrule {ferrule.__version__} runs" in capfd.readouterr().err


def test_the_tools_of_the_original_write_the_same_files(tmp_path):
    save_decoder(tmp_path / "model.onnx")
    for name, launcher in {"onnxruntime": [], "ferrule": ["-m", "ferrule"]}.items():
        assert output_of(sys.executable, *launcher, "-c", TOOLS, tmp_path / "model.onnx", tmp_path / name).startswith(
            name
        )
    for name in os.listdir(tmp_path / "onnxruntime"):
        assert (tmp_path / "ferrule" / name).read_bytes() == (tmp_path / "onnxruntime" / name).read_bytes(), name


def test_each_public_name_is_served_or_has_a_reason():
    names = output_of(sys.executable, "-c", "import onnxruntime; print(*dir(onnxruntime))").split()
    missing = {name for name in names if not name.startswith("_") and not hasattr(ferrule, name)}
    assert missing <= {name for listed in NOT_SERVED.values() for name in listed.split()}


def test_a_seed_repeats_the_operators_that_have_none():
    node = helper.make_node("RandomNormal", [], ["y"], shape=[5])
    graph = helper.make_graph([node], "g", [], [helper.make_tensor_value_info("y", TensorProto.FLOAT, [5])])

    def draws(seed):
        ferrule.set_seed(seed)
        options = ferrule.SessionOptions(intra_op_num_threads=-1)
        return ferrule.InferenceSession(helper.make_model(graph).SerializeToString(), options).run(None, {})[0].tolist()

    assert draws(3) == draws(3) != draws(4)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e8m0fnu, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz])
def test_safetensors_hold_every_float_of_8_bits(dtype, tmp_path):
    array = np.float32([0.5, 1, 4]).astype(dtype)
    ferrule.save_safetensors({"x": ferrule.from_numpy(array)}, tmp_path / "x.safetensors")
    np.testing.assert_array_equal(ferrule.load_safetensors(tmp_path / "x.safetensors")["x"].numpy(), array, strict=True)


def test_bfloat16_passes_through_dlpack():
    array = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    tensor = ferrule.from_dlpack(ferrule.OrtValue.ortvalue_from_numpy(array))
    back = ferrule.OrtValue.from_dlpack(tensor).numpy()
    np.testing.assert_array_equal(back, array, strict=True)
    assert np.shares_memory(back, array)
