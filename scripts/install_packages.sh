#!/bin/sh
# Installs the system packages that are missing, on Debian or Ubuntu.
#
#     scripts/install_packages.sh [test] [lint] [docs] [bench] [emulate] [sources] [windows] [sanitize] [data]
#
# Those for the build are always included.
set -eu

packages="ca-certificates ccache cmake g++ ninja-build pkg-config libcli11-dev libfmt-dev libhwy-dev libjpeg-dev
          libminizip-dev libprotozero-dev libre2-dev libspng-dev libstb-dev libuchardet-dev libutf8proc-dev libxxhash-dev
          nlohmann-json3-dev zlib1g-dev"
for group in "$@"; do
  case $group in
    test) packages="$packages crystal curl espeak-ng libgmock-dev libgtest-dev python3-dev python3-venv" ;;
    lint) packages="$packages clang-format-19 clang-tidy-19" ;;
    docs) packages="$packages doxygen" ;;
    bench) packages="$packages libbenchmark-dev libopenblas-dev" ;;
    emulate) packages="$packages qemu-user g++-aarch64-linux-gnu libgmock-dev:arm64 libgtest-dev:arm64 libre2-dev:arm64
                       libjpeg-dev:arm64 libminizip-dev:arm64 libspng-dev:arm64
                       libuchardet-dev:arm64 libutf8proc-dev:arm64 zlib1g-dev:arm64" ;;
    sources) packages="$packages dpkg-dev unicode-data" ;;
    windows) packages="$packages g++-mingw-w64-x86-64-posix wine wine64" ;;
    sanitize) packages="$packages clang-19 libclang-rt-19-dev llvm-19" ;;
    data) packages="$packages dataset-fashion-mnist" ;;
    *) echo "$0: '$group' is not a group of packages; there are test, lint, docs, bench, emulate, sources, windows, sanitize and data" >&2 && exit 2 ;;
  esac
done

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get, so nothing is installed. CMake downloads the libraries that it does not find."
  exit 0
fi

missing=""
for package in $packages; do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

as_root=""
[ "$(id -u)" -eq 0 ] || as_root=sudo
echo "Installing with ${as_root:+sudo }apt-get:$missing"
case $missing in *:arm64*) $as_root dpkg --add-architecture arm64 ;; esac
# One unreachable source fails the update, though the packages may well come from another.
$as_root apt-get update -qq || echo "Some package lists could not be updated."
available=""
for package in $missing; do
  if apt-cache show "$package" 2>/dev/null | grep -q '^Filename:'; then
    available="$available $package"
  else
    echo "This system's sources have no $package. If it is a library, CMake downloads it."
  fi
done
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $available
