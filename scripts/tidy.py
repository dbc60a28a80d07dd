#!/usr/bin/env python3
"""Runs clang-tidy on the files of a finished Ninja build, in parallel.

A file is skipped if it has passed before with the same content, headers, flags and checks.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECKED_FOLDERS = ("bench", "bindings", "examples", "fuzz", "src", "tests")
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
CLANG_TIDY = "clang-tidy-19"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule" / "clang-tidy"
# Warnings are the compiler's business, and some of its options mean nothing to clang.
CLANG_FLAGS = ["-w", "-Qunused-arguments"]


@dataclass(frozen=True)
class Unit:
    """A source file, or a batch of them, and one way in which it was compiled."""

    source: Path
    parts: tuple[Path, ...]
    flags: list[str]
    object_file: str


def units_of(build: Path) -> list[Unit]:
    """One unit for each of our files or batches, even if it is compiled once for each instruction set."""
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        parts = tuple(map(Path, INCLUDE.findall(source.read_text()))) if source.parent.name == "Unity" else (source,)
        # Clang cannot read this version of CUDA. The kernels are checked where the host compiles them.
        if source.suffix != ".cu" and any(parts[0].is_relative_to(ROOT / folder) for folder in CHECKED_FOLDERS):
            words = shlex.split(entry["command"])
            output = words.index("-o")
            units[parts] = Unit(source, parts, words[1:output], words[output + 1])
    return list(units.values())


def files_read(build: Path) -> dict[str, list[Path]]:
    """The source and headers of each object file, as the compiler reported them to Ninja."""
    listing = subprocess.run(["ninja", "-C", build, "-t", "deps"], check=True, capture_output=True, text=True).stdout
    blocks = (block.splitlines() for block in listing.split("\n\n") if block.strip())
    return {title.split(":")[0]: [build / line.strip() for line in lines] for title, *lines in blocks}


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def fingerprint(unit: Unit, files: list[Path], version: bytes) -> str:
    flags = " ".join(flag for flag in unit.flags if not flag.startswith("-W")).replace(str(ROOT), "")
    contents = b"".join(sorted(digest_of(path) for path in [ROOT / ".clang-tidy", *files]))
    return hashlib.sha256(version + flags.encode() + contents).hexdigest()


def passes(unit: Unit, build: Path, record: Path) -> bool:
    command = [CLANG_TIDY, "--quiet", str(unit.source), "--", *unit.flags, *CLANG_FLAGS]
    result = subprocess.run(command, cwd=build, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("only", type=Path, nargs="*", help="files or folders to keep to")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    build = args.build.resolve()
    wanted = [path.resolve() for path in args.only] or [ROOT]
    units = [
        unit for unit in units_of(build) if any(part.is_relative_to(path) for part in unit.parts for path in wanted)
    ]
    files = files_read(build)
    if unbuilt := [unit.source for unit in units if unit.object_file not in files]:
        sys.exit(f"{unbuilt[0]} has not been built; build first, so that its headers are known")
    version = subprocess.run([CLANG_TIDY, "--version"], check=True, capture_output=True).stdout
    records = [(unit, PASSES / fingerprint(unit, files[unit.object_file], version)) for unit in units]
    changed = [(unit, record) for unit, record in records if not record.exists()]

    print(f"clang-tidy: checking {len(changed)} of {len(units)} units", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda job: passes(job[0], build, job[1]), changed))
    print(f"clang-tidy: {results.count(False)} units have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
