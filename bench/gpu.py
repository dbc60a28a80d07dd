"""Times models on the GPU at batch 1, beside the CPU backend and eager PyTorch at the same precision.

    python bench/gpu.py FOLDER

Models that FOLDER lacks are exported into it. Inputs start on the host and outputs end there, for all three.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import ferrule
from make_models import SUITE, is_complete, write


def milliseconds(run: Callable[[], object], runs: int) -> float:
    """The median, after a tenth as many runs to warm up."""
    times = []
    for _ in range(runs + runs // 10):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[-runs:])


def race(folder: Path, runs: int, peer_device: str) -> None:
    if not is_complete(folder):
        write(folder, SUITE[folder.name])
    feed = dict(np.load(folder / "inputs.npz"))
    module = SUITE[folder.name]().model.eval().to(peer_device)

    def ours(device: str, allow_tf32: bool) -> float:
        options = ferrule.SessionOptions(allow_tf32=allow_tf32, placement=ferrule.Placement(least_bytes=0))
        session = ferrule.InferenceSession(folder / "model.onnx", options, [device])
        return milliseconds(lambda: session.run(None, feed), runs)

    def theirs() -> object:
        with torch.inference_mode():
            return module(*(torch.from_numpy(array).to(peer_device) for array in feed.values())).cpu()

    on_cpu = ours("cpu", allow_tf32=False)
    for allow_tf32 in (False, True):
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allow_tf32
        on_gpu, peer = ours("cuda", allow_tf32), milliseconds(theirs, runs)
        print(
            f"{folder.name:16}{'tf32' if allow_tf32 else 'fp32':6}GPU {on_gpu:.3f} ms, CPU {on_cpu:.3f} ms, "
            f"PyTorch on {peer_device} {peer:.3f} ms: {peer / on_gpu:.2f} times its speed"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=SUITE, default=["resnet50", "bert_base_s128"])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--peer-device", default="cuda", help="where PyTorch runs")
    arguments = parser.parse_args()
    for name in arguments.models:
        race(arguments.folder / name, arguments.runs, arguments.peer_device)


if __name__ == "__main__":
    main()
