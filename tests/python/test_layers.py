"""The check of the layers' order finds what it is there to find."""

import runpy
from pathlib import Path

import pytest

violations = runpy.run_path(str(Path(__file__).parents[2] / "scripts/check_layers.py"))["violations"]


@pytest.mark.parametrize(
    ("source", "header", "is_allowed"),
    [
        ("src/graph/a.cc", "core/check.h", True),
        ("src/core/a.cc", "graph/graph.h", False),
        ("src/core/a.cc", "../graph/graph.h", False),
        ("src/cpu/a.cc", "graph/graph.h", True),
        ("src/cpu/gemm/lower_a.cc", "graph/graph.h", True),
        ("src/cpu/gemm/a.cc", "graph/graph.h", False),
        ("src/cpu/gemm/a.cc", "cpu/lowering.h", False),
        ("src/cpu/gemm/simd/a.cc", "cpu/common/cores.h", True),
        ("src/cuda/a.cc", "cpu/common/cores.h", False),
        ("src/core/a.cc", "<sys/mman.h>", False),
        ("src/core/os/a.cc", "<sys/mman.h>", True),
        ("include/ferrule/a.h", "core/check.h", False),
        ("bindings/python/a.cc", "cli/run.h", False),
    ],
)
def test_includes_may_only_point_down(tmp_path, source, header, is_allowed):
    included = header if header.startswith("<") else f'"{header}"'
    for path, text in ((source, included), ("src/cpu/lowering.h", '"graph/graph.h"')):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"#include {text}\n")
    assert len(list(violations(tmp_path))) == (0 if is_allowed else 1)
