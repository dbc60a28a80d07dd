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
        ("src/cpu/kernels/a.cc", "graph/graph.h", False),
        ("src/cpu/kernels/a.cc", "cpu/lowering.h", False),
        ("src/cpu/kernels/simd/a.cc", "cpu/kernels/table.h", True),
        ("include/ferrule/a.h", "core/check.h", False),
        ("bindings/python/a.cc", "cli/run.h", False),
    ],
)
def test_includes_may_only_point_down(tmp_path, source, header, is_allowed):
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(f'#include "{header}"\n')
    assert len(list(violations(tmp_path))) == (0 if is_allowed else 1)
