#!/usr/bin/env python3
"""Checks that each folder of the source includes only from itself and from the layers below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# From the bottom up. "ferrule" is the public headers, which every layer may use.
LAYERS = [
    "ferrule",
    "core",
    "io",
    "graph",
    "ops",
    "onnx",
    "passes",
    "backend",
    "cpu",
    "cuda",
    "runtime",
    "generation",
    "train",
    "cli",
]
INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+/[^"]+)"', re.MULTILINE)


def allowed_folders(source: Path) -> list[str]:
    """The folders that a file may include from, given its path from the root."""
    if source.is_relative_to("src/cpu/kernels"):
        return ["ferrule", "core", "cpu/kernels"]
    if source.is_relative_to("include"):
        return ["ferrule"]
    if source.is_relative_to("bindings"):
        return LAYERS[:-1]
    layer = source.parts[1]
    return LAYERS[: LAYERS.index(layer) + 1] if layer in LAYERS else []


def violations(root: Path) -> Iterator[str]:
    for folder in ("include", "src", "bindings"):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix not in (".h", ".cc", ".cu"):
                continue
            source = path.relative_to(root)
            allowed = allowed_folders(source)
            for header in INCLUDE.findall(path.read_text()):
                is_ours = header.split("/")[0] in (*LAYERS, "..")
                if is_ours and not any(Path(header).is_relative_to(layer) for layer in allowed):
                    yield f"{source} includes {header}, but may include only from: {', '.join(allowed)}"


def main() -> int:
    found = list(violations(ROOT))
    print("\n".join(found) or "The layers are in order.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
