"""Other projects can use the installed libraries."""

import re

import pytest

from conftest import ROOT, output_of


@pytest.mark.parametrize("target", ["ferrule::ferrule", "ferrule::shared"])
def test_the_example_builds_against_the_installed_package(prefix, digits, tmp_path, target):
    for source in (digits.parent / "classify").iterdir():
        (tmp_path / source.name).write_text(source.read_text().replace("ferrule::ferrule", target))
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "build")
    assert "The digit is 0." in output_of(tmp_path / "build/classify", digits / "model.onnx")


def test_the_command_is_installed(prefix, digits):
    assert "image: tensor(float) [batch,1,8,8]" in output_of(prefix / "bin/ferrule", "inspect", digits / "model.onnx")


@pytest.mark.parametrize("static", [False, True])
def test_a_c_program_builds_with_pkg_config(prefix, digits, tmp_path, static):
    search = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    flags = output_of("pkg-config", "--cflags", "--libs", *["--static"] * static, "ferrule", environment=search).split()
    flags = ["-l:libferrule.a" if static and flag == "-lferrule" else flag for flag in flags]
    program = tmp_path / "classify"
    output_of(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        ROOT / "examples/classify.c",
        "-o",
        program,
        *flags,
    )
    libraries = {} if static else {"LD_LIBRARY_PATH": prefix / "lib"}
    assert "The digit is 0." in output_of(program, digits / "model.onnx", environment=libraries)


def test_the_shared_library_is_small_and_exports_only_its_interface(prefix, tmp_path):
    library = prefix / "lib/libferrule.so"
    symbols = [line.split(maxsplit=2)[2] for line in output_of("nm", "-DC", "--defined-only", library).splitlines()]
    assert [name for name in symbols if not re.match(r"ferrule_|(\w[\w ]* for )?ferrule::", name)] == []
    assert not [name for name in symbols if re.match(r"ferrule::(Graph|Node|cpu|onnx)\b", name)]
    declared = set(re.findall(r"^FERRULE_API .*?(ferrule_\w+)\(", (prefix / "include/ferrule.h").read_text(), re.M))
    assert {name for name in symbols if name.startswith("ferrule_")} == declared
    output_of("strip", "-o", tmp_path / "stripped.so", library)
    assert (tmp_path / "stripped.so").stat().st_size <= 8e6
