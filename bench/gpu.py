"""Times models on the GPU at batch 1, beside PyTorch, eager and compiled, at the same precision.

    python bench/gpu.py FOLDER

Models that FOLDER lacks are exported into it. Inputs start on the host and outputs end there, for all. At `medium`,
PyTorch runs under bfloat16 autocast.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

import ferrule
from make_models import SUITE, is_complete, write

Precision = Literal["highest", "high", "medium"]
PRECISIONS: tuple[Precision, ...] = ("highest", "high", "medium")


def milliseconds(run: Callable[[], object], runs: int) -> float:
    """The median, after a tenth as many runs to warm up."""
    times = []
    for _ in range(runs + runs // 10):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[-runs:])


def race(folder: Path, runs: int, peer_device: str, compiles: bool) -> None:
    if not is_complete(folder):
        write(folder, SUITE[folder.name])
    feed = dict(np.load(folder / "inputs.npz"))
    module = SUITE[folder.name]().model.eval().to(peer_device)

    def ours(device: str, precision: Precision) -> float:
        config = ferrule.BuilderConfig(matmul_precision=precision, providers=[device], samples=[feed])
        engine = ferrule.Builder().build(ferrule.Network.from_file(folder / "model.onnx"), config)
        session = ferrule.InferenceSession(engine, providers=[device])
        return milliseconds(lambda: session.run(None, feed), runs)

    def theirs(model: Any, precision: Precision) -> float:
        def run() -> object:
            with torch.inference_mode(), torch.autocast(peer_device, torch.bfloat16, enabled=precision == "medium"):
                return model(*(torch.from_numpy(array).to(peer_device) for array in feed.values())).cpu()

        return milliseconds(run, runs)

    print(f"{folder.name}: {ours('cpu', 'highest'):.3f} ms on the CPU")
    torch.backends.cudnn.benchmark = True
    for precision in PRECISIONS:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "highest"
        on_gpu = ours("cuda", precision)
        peers = {"eager": module} | ({"compiled": torch.compile(module, mode="reduce-overhead")} if compiles else {})
        times = {name: theirs(model, precision) for name, model in peers.items()}
        ratios = ", ".join(f"{name} {peer:.3f} ms ({peer / on_gpu:.2f}x)" for name, peer in times.items())
        print(f"  {precision:8}{on_gpu:.3f} ms; PyTorch on {peer_device}: {ratios}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=SUITE, default=["resnet50", "bert_base_s128"])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--peer-device", default="cuda", help="where PyTorch runs")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True, help="also torch.compile")
    arguments = parser.parse_args()
    for name in arguments.models:
        race(arguments.folder / name, arguments.runs, arguments.peer_device, arguments.compile)


if __name__ == "__main__":
    main()
