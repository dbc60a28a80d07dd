"""Fixtures for the build, the command line, and what is kept outside the repository."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from small_models import arithmetic, endless, every_kind, scale_by_library, tensor_identity

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def build_folder():
    return Path(os.environ.get("FERRULE_BUILD", ROOT / "build"))


@pytest.fixture(scope="session")
def digits():
    return ROOT / "examples/digits"


@pytest.fixture(scope="session")
def shared():
    """Public models and data, in a folder named shared beside the repository."""
    folder = Path(os.environ.get("FERRULE_SHARED", ROOT.parent / "shared"))
    if not (folder / "cases").is_dir():
        pytest.skip(f"{folder} holds no test cases; set FERRULE_SHARED")
    return folder


def output_of(*command, environment=None, **options):
    """What a program prints. It must succeed."""
    variables = os.environ | {name: str(value) for name, value in (environment or {}).items()}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="session")
def prefix(build_folder, tmp_path_factory):
    """A folder that the build has been installed in."""
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", build_folder, "--prefix", folder)
    return folder


@pytest.fixture(scope="session")
def binding_models(tmp_path_factory):
    """The models that tests in other languages run."""
    folder = tmp_path_factory.mktemp("models")
    for name, model in {
        "sum": arithmetic(),
        "kinds": every_kind(),
        "endless": endless(),
        "scale": scale_by_library(),
    }.items():
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    return folder


@pytest.fixture(scope="session")
def original():
    """A folder with ONNX Runtime's headers and library, which `make test` fetches if it has micromamba."""
    folder = Path(os.environ.get("FERRULE_ONNXRUNTIME", ROOT / ".cache/onnxruntime"))
    if not (folder / "lib/libonnxruntime.so").exists():
        pytest.skip(f"conda-forge's onnxruntime-cpp is not in {folder}; install micromamba, and run `make test`")
    return folder


@pytest.fixture(scope="session")
def compile_for_original(original, tmp_path_factory):
    """Compiles one of tests/programs with ONNX Runtime's headers, and gives the result's path."""
    headers = next(original.glob("include/**/onnxruntime_cxx_api.h")).parent

    def compile_program(name, *flags):
        result = tmp_path_factory.mktemp("program") / name
        output_of("c++", "-std=c++17", f"-I{headers}", ROOT / f"tests/programs/{name}.cpp", "-o", result, *flags)
        return result

    return compile_program


@pytest.fixture(scope="session")
def operator_library(compile_for_original):
    return compile_for_original("operator_library", "-shared", "-fPIC", "-fvisibility=hidden")


class CommandLine:
    def __init__(self, program, folder):
        self.program, self.folder = program, folder

    def run(self, *arguments, status=0):
        result = subprocess.run([self.program, *map(str, arguments)], cwd=self.folder, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def error(self, *arguments, status=1):
        return self.run(*arguments, status=status).stderr


@pytest.fixture
def cli(build_folder, tmp_path):
    """The `ferrule` command, working in the test's temporary folder."""
    return CommandLine(build_folder / "ferrule", tmp_path)


@pytest.fixture
def save(tmp_path):
    """Saves a model where the command runs, and gives its name."""

    def save_model(model):
        onnx.save(model, tmp_path / "model.onnx")
        return "model.onnx"

    return save_model


@pytest.fixture
def read_back(cli, save, tmp_path):
    """What a model's input receives from a file."""

    def read(dtype, shape, *arguments):
        cli.run("run", save(tensor_identity(dtype, shape)), *arguments, "-o", "out.npy")
        return np.load(tmp_path / "out.npy")

    return read
