import ctypes
import json
import os
from pathlib import Path

import pytest

import ferrule

BUILD = Path(os.environ.get("FERRULE_BUILD", Path(__file__).parents[2] / "build"))
needs_gpu = pytest.mark.skipif("cuda" not in ferrule.available_devices(), reason="there is no device 'cuda'")
PLUGIN = os.environ.get("FERRULE_CUDA_PLUGIN", "")
IS_SIMULATED = "simulated" in Path(PLUGIN).name
needs_simulation = pytest.mark.skipif(not IS_SIMULATED, reason="only the simulated GPU counts what it is given")
needs_two_gpus = pytest.mark.skipif("cuda:1" not in ferrule.available_devices(), reason="there is no second GPU")


def take_log(ordinal=0):
    """What a simulated GPU has been given since the last call."""
    take = ctypes.CDLL(PLUGIN).ferrule_take_simulation_log
    take.restype = ctypes.c_char_p
    return json.loads(take(ordinal))


def launches_in(log):
    """Those of kernels, and not the copies."""
    return sum(count for kind, count in log["launches"].items() if kind not in ("upload", "download", "copy"))


def session_on_gpu(model, **options):
    settings = ferrule.SessionOptions(placement=ferrule.Placement(least_bytes=0), **options)
    return ferrule.InferenceSession(model, settings, ["cuda"])
