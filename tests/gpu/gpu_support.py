import os
from pathlib import Path

import pytest

import ferrule

BUILD = Path(os.environ.get("FERRULE_BUILD", Path(__file__).parents[2] / "build"))
needs_gpu = pytest.mark.skipif("cuda" not in ferrule.available_devices(), reason="there is no device 'cuda'")


def session_on_gpu(model, **options):
    settings = ferrule.SessionOptions(placement=ferrule.Placement(least_bytes=0), **options)
    return ferrule.InferenceSession(model, settings, ["cuda"])
