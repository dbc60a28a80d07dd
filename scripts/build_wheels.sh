#!/bin/sh
# Builds manylinux_2_28 wheels into dist/ without a container, and tries each in an empty environment. This is
# `make wheels`.
#
#     scripts/build_wheels.sh 3.10 3.11 3.12
set -eu
cd "$(dirname "$0")/.."

conda_environment() {
  prefix=$PWD/.cache/$1
  shift
  [ -d "$prefix" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
}

platform=linux-$(uname -m | sed s/x86_64/64/)
conda_environment manylinux "gxx_$platform=13" "sysroot_$platform=2.28"
export MANYLINUX="$prefix"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for version in "$@"; do
  conda_environment "python-$version" "python=$version" pip
  # One build folder serves all versions, so the library is compiled once.
  "$prefix/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$work/$version/built" . -C build-dir=build-wheel \
    -C cmake.define.CMAKE_TOOLCHAIN_FILE="$PWD/cmake/toolchains/Manylinux.cmake" \
    -C cmake.define.FERRULE_SOURCES_FOLDER="$PWD/.cache/sources"
  auditwheel repair --plat "manylinux_2_28_$(uname -m)" --only-plat --wheel-dir "$work/$version" "$work/$version"/built/*.whl
  "$prefix/bin/python" -m venv "$work/$version/venv"
  "$work/$version/venv/bin/pip" install --quiet --disable-pip-version-check "$work/$version"/*.whl
  env -i PATH="$work/$version/venv/bin" python tests/programs/installed_wheel.py
  mkdir -p dist
  cp "$work/$version"/*.whl dist
done
