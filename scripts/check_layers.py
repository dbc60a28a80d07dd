#!/usr/bin/env python3
"""Checks that each folder of the source includes only from itself and from the layers below it."""

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# From the bottom up. Folders of one level know nothing of each other. "ferrule" is the public headers.
LEVELS = [
    ["ferrule"],
    ["core"],
    ["io"],
    ["graph"],
    ["ops"],
    ["onnx"],
    ["passes"],
    ["backend"],
    ["cpu", "cuda"],
    ["plan"],
    ["compiler"],
    ["engine_file"],
    ["network"],
    ["session"],
    ["batching", "generation", "eager", "tuning"],
    ["train"],
    ["cli"],
]
LAYERS = [layer for level in LEVELS for layer in level]
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+/[^"]+)"', re.MULTILINE)
SYSTEM_INCLUDE = re.compile(
    r"^\s*#\s*include\s+<((?:sys|linux)/.*|(?:dlfcn|fcntl|malloc|pthread|sched|signal|unistd|windows)\.h|csignal)>",
    re.MULTILINE,
)
ATTRIBUTE_BY_NAME = re.compile(r'attributes_?(?:\(\))?\.(?:choice|data_type|flag|integers?|reals?|texts?)\("(\w+)"')


def allowed_folders(source: Path) -> list[str]:
    """The folders that a file may include from, given its path from the root."""
    if source.is_relative_to("include"):
        return ["ferrule"]
    if source.is_relative_to("bindings"):
        return LAYERS[:-1]
    own = source.parts[1]
    below = next((LEVELS[:index] for index, level in enumerate(LEVELS) if own in level), None)
    return [] if below is None else [*(layer for level in below for layer in level), own]


def is_kernel(source: Path) -> bool:
    """In the CPU's families, all but the `lower_` files work on plain arrays."""
    return source.is_relative_to("src/cpu") and len(source.parts) > 3 and not source.name.startswith("lower_")


@functools.cache
def knows_graphs(root: Path, header: str) -> bool:
    path = root / "src" / header
    included = INCLUDE.findall(path.read_text()) if path.exists() else []
    return header.startswith("graph/") or any(knows_graphs(root, each) for each in included)


def violations_in(root: Path, source: Path) -> Iterator[str]:
    text = (root / source).read_text()
    allowed = allowed_folders(source)
    for header in INCLUDE.findall(text):
        layer = header.split("/")[0]
        if layer in (*LAYERS, "..") and layer not in allowed:
            yield f"{source} includes {header}, but may include only from: {', '.join(allowed)}"
        elif is_kernel(source) and knows_graphs(root, header):
            yield f"{source} includes {header}, but only lowering may know of graphs"
    if source.is_relative_to("src") and not source.is_relative_to("src/core/os"):
        for header in SYSTEM_INCLUDE.findall(text):
            yield f"{source} includes {header}, but only core/os may call the operating system"
    if source.is_relative_to("src") and source.parts[1] not in ("ops", "onnx"):
        for name in ATTRIBUTE_BY_NAME.findall(text):
            yield f"{source} reads '{name}' by name, but its default belongs in ops/typed_attributes.h"


def violations(root: Path) -> Iterator[str]:
    for folder in ("include", "src", "bindings"):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix in (".h", ".cc", ".cu"):
                yield from violations_in(root, path.relative_to(root))


def main() -> int:
    found = list(violations(ROOT))
    print("\n".join(found) or "The layers are in order.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
