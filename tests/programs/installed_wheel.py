"""Tries an installed wheel, with nothing but what it brings. Its command must be on the path."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np

import ferrule

digits = Path(__file__).resolve().parents[2] / "examples/digits"

session = ferrule.InferenceSession(digits / "model.onnx")
(scores,) = session.run(None, {session.get_inputs()[0].name: np.zeros((1, 1, 8, 8), np.float32)})
assert scores.shape == (1, 10) and np.isfinite(scores).all()

command = [
    "ferrule",
    "run",
    digits / "model.onnx",
    digits / "seven.png",
    "--top",
    "1",
    "--labels",
    digits / "labels.txt",
]
assert "seven" in subprocess.check_output(command, text=True)

(library,) = Path(sys.prefix).glob("[lL]ib/ferrule/onnxruntime/*onnxruntime.*")
assert ctypes.CDLL(str(library)).OrtGetApiBase() != 0
if sys.platform == "linux":
    for launcher in (["ferrule", "exec", "--", sys.executable], [sys.executable, "-m", "ferrule"]):
        subprocess.run([*launcher, "-c", "import ctypes; ctypes.CDLL('libonnxruntime.so.1')"], check=True)
print(f"Ferrule {ferrule.__version__} works on Python {sys.version.split()[0]}.")
