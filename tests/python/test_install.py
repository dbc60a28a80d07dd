"""Another CMake project can use the installed library."""

import subprocess


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_builds_against_the_installed_package(build_folder, digits, tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    output_of("cmake", "--install", build_folder, "--prefix", prefix)
    output_of("cmake", "-S", digits.parent / "classify", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    assert "The digit is 0." in output_of(build / "classify", digits / "model.onnx")
    assert "image: tensor(float) [batch,1,8,8]" in output_of(prefix / "bin/ferrule", "inspect", digits / "model.onnx")
