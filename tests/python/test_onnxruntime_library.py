"""Our libonnxruntime.so, beside the original."""

import csv
import ctypes
import re
import shutil
import subprocess

import pytest

from conftest import ROOT

NOT_IMPLEMENTED = 9
SLOTS = re.findall(
    r"\w+", "".join(re.findall(r'"(.*)"', (ROOT / "bindings/onnxruntime/slot_names.h").read_text().split(";")[0]))
)


@pytest.fixture(scope="module")
def get_api(prefix):
    library = ctypes.CDLL(str(prefix / "lib/ferrule/onnxruntime/libonnxruntime.so"))
    library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.c_void_p)
    return ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32)(library.OrtGetApiBase()[0])


def call(api, name, result, *arguments):
    """Further arguments are null."""
    padded = [*arguments, *[None] * (12 - len(arguments))]
    return ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * 12)(api[SLOTS.index(name)])(*padded)


@pytest.mark.parametrize(
    ("program", "sample"),
    [("onnxruntime_client", "sum: [1.5] [2.5] [13] [14]"), ("binding_replay", "103 106 of rank 1")],
)
def test_a_program_that_was_linked_with_the_original_prints_the_same_on_ours(
    program, sample, original, compile_for_original, operator_library, prefix, binding_models, tmp_path
):
    paths = [f"-L{original}/lib", f"-Wl,--disable-new-dtags,-rpath,{original}/lib"]
    client = compile_for_original(program, *paths, "-lonnxruntime", "-Wl,--allow-shlib-undefined")

    def run_in(name, *launcher):
        place = shutil.copytree(binding_models, tmp_path / name)
        return subprocess.run(
            [*launcher, client, operator_library], cwd=place, capture_output=True, text=True, timeout=120
        )

    theirs, ours = run_in("theirs"), run_in("ours", prefix / "bin/ferrule", "exec", "--")
    assert (theirs.returncode, ours.returncode) == (0, 0), theirs.stderr + ours.stderr
    assert re.fullmatch(r"Ferrule [\d.]+\n", ours.stderr)
    assert "Ferrule" not in theirs.stderr
    assert sample in ours.stdout
    assert ours.stdout.splitlines() == theirs.stdout.splitlines()


def test_the_slots_are_in_the_order_of_the_official_header(original):
    header = next(original.glob("include/**/onnxruntime_c_api.h")).read_text()
    body = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.S).split("struct OrtApi {")[1].split("\n};")[0]
    forms = r"STATUS\((\w+)|RELEASE\((\w+)|ORT_API_CALL\* (\w+)|ORT_API_T\([^,]+,\s*(\w+)"
    names = [a or (b and "Release" + b) or c or d for a, b, c, d in re.findall(forms, body)]
    assert len(names) > 400
    assert SLOTS[: len(names)] == names


def test_versions_up_to_32_are_served_and_any_other_is_explained(get_api, capfd):
    assert [bool(get_api(version)) for version in (0, 1, 24, 32, 33)] == [False, True, True, True, False]
    assert "asks for version 33" in capfd.readouterr().err


def test_other_interfaces_have_tables_that_refuse(get_api):
    api = get_api(32)
    table = ctypes.cast(call(api, "GetCompileApi", ctypes.c_void_p), ctypes.POINTER(ctypes.c_void_p))
    status = ctypes.CFUNCTYPE(ctypes.c_void_p)(table[8])()
    assert b"OrtCompileApi is not implemented" in call(api, "GetErrorMessage", ctypes.c_char_p, status)


def test_every_slot_survives_null_arguments_and_a_missing_one_gives_its_name(get_api):
    api = get_api(29)
    results = {name: call(api, name, ctypes.c_void_p) for name in SLOTS}
    for name in ("CreateSparseTensorAsOrtValue", "CreateTensorRTProviderOptions", SLOTS[-1]):
        assert call(api, "GetErrorCode", ctypes.c_int, results[name]) == NOT_IMPLEMENTED
        assert call(api, "GetErrorMessage", ctypes.c_char_p, results[name]).startswith(f"{name} is not impl".encode())
    assert b"null" in call(api, "GetErrorMessage", ctypes.c_char_p, results["CreateSession"])
    assert results["GetTrainingApi"] is None


def test_a_bound_output_may_be_used_before_any_run_has_made_it(get_api, binding_models):
    api = get_api(29)

    def result_of(name, *arguments):
        result = ctypes.c_void_p()
        assert call(api, name, ctypes.c_void_p, *arguments, ctypes.byref(result)) is None, name
        return result.value

    environment = result_of("CreateEnv", 3, b"test")
    session = result_of("CreateSession", environment, bytes(binding_models / "sum.onnx"), None)
    binding, allocator = result_of("CreateIoBinding", session), result_of("GetAllocatorWithDefaultOptions")
    host = result_of("AllocatorGetInfo", allocator)
    assert call(api, "BindOutputToDevice", ctypes.c_void_p, binding, b"sum", host) is None
    outputs = ctypes.POINTER(ctypes.c_void_p)()
    assert result_of("GetBoundOutputValues", binding, allocator, ctypes.byref(outputs)) == 1
    assert not result_of("HasValue", outputs[0])
    assert result_of("GetTensorMemoryInfo", outputs[0]) == host
    assert call(api, "BindInput", ctypes.c_void_p, binding, b"a", outputs[0]) is None
    assert call(api, "SynchronizeBoundInputs", ctypes.c_void_p, binding) is None
    for kind, handle in {"Value": outputs[0], "IoBinding": binding, "Session": session, "Env": environment}.items():
        call(api, f"Release{kind}", None, handle)
    call(api, "AllocatorFree", ctypes.c_void_p, allocator, outputs)


def test_what_the_bindings_use_is_implemented(get_api, shared):
    with open(shared / "ort_api_slots.tsv") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert [row["name"] for row in rows] == SLOTS[: len(rows)]
    left_out = r"Sparse|TensorRT|OpenVINO|ExecutionProvider|Ep[A-Z]|Lora|[Rr]egister"
    without_status = r"Release|Clear|CreateStatus|GetError|GetRunConfigEntry"
    api = get_api(29)
    for row in rows:
        if "1" in (row["crystal"], row["go"], row["ruby"]) and not re.search(
            f"{left_out}|{without_status}", row["name"]
        ):
            status = call(api, row["name"], ctypes.c_void_p)
            assert call(api, "GetErrorCode", ctypes.c_int, status) != NOT_IMPLEMENTED, row["name"]
