"""Every case of ONNX's suite, with all that has a kernel placed on the GPU."""

import pytest

from gpu_support import needs_gpu
from onnx_suite import Case
from test_conformance import FOLDERS, REMAINING, UNOPTIMIZED

pytestmark = needs_gpu


@pytest.mark.parametrize("folder", [folder for folder in FOLDERS if folder.name not in REMAINING], ids=lambda f: f.name)
def test_case(folder):
    case = Case(folder)
    case.check(device="cuda")
    case.check(UNOPTIMIZED, device="cuda")
    case.check(first_constant=1, device="cuda")
