#!/usr/bin/env python3
"""Races an engine against its peers on the same models, in one run.

    race.py FOLDER/resnet50 FOLDER/lstm --peers onnxruntime openvino

A folder holds model.onnx, and either inputs.npz or test_data_set_0/. Every engine computes in float32, unless it is
named with a precision: ferrule:high, ferrule:medium or openvino:default.

Each engine has its own process. They take turns, the others frozen, so that neither drift in the machine's speed nor
a rival's spinning threads favours one. A speed-up is the median over the rounds of peer time / subject time. The
subject's answers must match the first peer's, on the saved input and again on a changed one after the timing.
Start-up (load plus first answer) and peak memory are shown as subject / first peer.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean, median
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chart import speedup_chart

Feed = dict[str, NDArray[Any]]
Outputs = list[NDArray[Any]]

ROUND_SECONDS = 0.15
LARGEST_ERROR = 1e-3
# Rounding to 8 bits turns a difference in the last place of a float into a whole step.
LARGEST_QUANTIZED_ERROR = 2e-2
# The models have random weights, which amplify rounding far more than trained ones do.
LARGEST_ERROR_AT = {"ferrule:high": 1e-2, "ferrule:medium": 1e-1}


def open_model(engine: ModuleType, precision: str, path: str, threads: int) -> Callable[[Feed], Outputs]:
    if engine.__name__ == "openvino":
        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        if precision != "default":
            config["INFERENCE_PRECISION_HINT"] = precision or "f32"
        request = engine.Core().compile_model(path, "CPU", config).create_infer_request()
        return lambda feed: list(request.infer(feed, share_inputs=True).values())
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if precision:
        options.matmul_precision = precision
    session = engine.InferenceSession(path, options)
    return lambda feed: session.run(None, feed)


def memory_mb(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def read_feed(folder: Path, batch: int) -> Feed:
    if (folder / "inputs.npz").exists():
        feed = dict(np.load(folder / "inputs.npz"))
    else:
        import onnx

        tensors = [onnx.load_tensor(path) for path in folder.glob("test_data_set_0/input_*.pb")]
        feed = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    return feed if batch == 1 else {name: np.repeat(array, batch, axis=0) for name, array in feed.items()}


def changed(feed: Feed) -> Feed:
    """Other values of the same shapes, with the last quarter of any mask as padding."""
    feed = {name: np.roll(array, 1) for name, array in feed.items()}
    if (mask := feed.get("attention_mask")) is not None:
        mask[:, mask.shape[1] * 3 // 4 :] = 0
    return feed


def serve(name: str, folder: Path, args: argparse.Namespace, pipe: Connection) -> None:
    """The life of an engine's process: it loads the model, times a round whenever it is asked, and reports."""
    module, _, precision = name.partition(":")
    engine, feed = importlib.import_module(module), read_feed(folder, args.batch)
    before, start = memory_mb("VmRSS"), time.perf_counter()
    run = open_model(engine, precision, str(folder / "model.onnx"), args.threads)
    first = run(feed)
    pipe.send((time.perf_counter() - start, first))
    while pipe.recv():
        run(feed)
        times: list[float] = []
        end = time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < end or len(times) < 2:
            run(feed)
            times.append(time.perf_counter() - start)
        pipe.send(median(times))
    pipe.send((memory_mb("VmHWM") - before, run(changed(feed))))


class Runner:
    """An engine's process, which is frozen except while it is being asked."""

    def __init__(self, name: str, folder: Path, args: argparse.Namespace) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=serve, args=(name, folder, args, theirs))
        process.start()
        theirs.close()
        assert process.pid is not None
        self.name, self.pid = name, process.pid
        self.startup, self.outputs = self.pipe.recv()
        os.kill(self.pid, signal.SIGSTOP)
        self.times: list[float] = []
        self.memory = 0.0

    def time_round(self) -> None:
        self.times.append(self._ask(another_round=True))

    def finish(self) -> None:
        self.memory, outputs = self._ask(another_round=False)
        self.outputs += outputs

    def _ask(self, *, another_round: bool) -> Any:
        os.kill(self.pid, signal.SIGCONT)
        self.pipe.send(another_round)
        answer = self.pipe.recv()
        os.kill(self.pid, signal.SIGSTOP)
        return answer


def race(folder: Path, args: argparse.Namespace) -> list[Runner]:
    (folder / "model.onnx").read_bytes()  # Every engine finds the file in the page cache.
    try:
        runners = [Runner(name, folder, args) for name in (args.subject, *args.peers)]
        for _ in range(args.rounds):
            for runner in runners:
                runner.time_round()
        for runner in runners:
            runner.finish()
        return runners
    finally:
        for process in multiprocessing.active_children():
            process.kill()


def relative_error(actual: Any, expected: Any) -> float:
    """The largest relative L2 error among outputs, which may be arrays, lists or dicts. NaN counts as infinite."""
    if isinstance(expected, dict):
        return relative_error(np.array([actual.get(key, np.nan) for key in expected]), np.array([*expected.values()]))
    if isinstance(expected, list):
        return max(map(relative_error, actual, expected), default=0) if len(actual) == len(expected) else math.inf
    if actual.shape != expected.shape or expected.dtype.kind == "O":
        return 0 if np.array_equal(actual, expected) else math.inf
    expected = expected.astype(np.float64)
    error = float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))
    return math.inf if math.isnan(error) else error


@dataclass
class Result:
    """The subject on one model: its speed-up over each peer, and the rest against the first peer."""

    speedups: list[float]
    startup: float
    memory: float
    answers_match: bool


def measure(folder: Path, args: argparse.Namespace) -> Result:
    ours, *peers = race(folder, args)
    speedups = [median(theirs / mine for theirs, mine in zip(peer.times, ours.times, strict=True)) for peer in peers]
    error = relative_error(ours.outputs, peers[0].outputs)
    against = "  ".join(
        f"{peer.name} {median(peer.times) * 1e3:8.3f} ms {speedup:4.2f}x"
        for peer, speedup in zip(peers, speedups, strict=True)
    )
    print(
        f"{folder.name:18} {median(ours.times) * 1e3:8.3f} ms  {against}"
        f"  start-up {ours.startup * 1e3:.0f}/{peers[0].startup * 1e3:.0f} ms"
        f"  memory {ours.memory:.0f}/{peers[0].memory:.0f} MB  error {error:.0e}",
        flush=True,
    )
    largest_error = LARGEST_QUANTIZED_ERROR if folder.name.endswith("int8") else LARGEST_ERROR
    largest_error = max(largest_error, LARGEST_ERROR_AT.get(args.subject, 0))
    memory = max(ours.memory, 1) / max(peers[0].memory, 1)
    return Result(speedups, ours.startup / peers[0].startup, memory, error <= largest_error)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--subject", default="ferrule")
    parser.add_argument("--peers", nargs="+", default=["onnxruntime"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the speed-ups in")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    # The engines' processes inherit these.
    os.environ.update(OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
    results = [measure(folder, args) for folder in args.models]
    means = [geometric_mean(result.speedups[i] for result in results) for i in range(len(args.peers))]
    answers_match = all(result.answers_match for result in results)
    print(
        ", ".join(f"{mean:.2f}x {name}" for name, mean in zip(args.peers, means, strict=True)),
        f"worst {min(result.speedups[0] for result in results):.2f}x",
        f"start-up {geometric_mean(result.startup for result in results):.2f}",
        f"memory {geometric_mean(result.memory for result in results):.2f}",
        "the answers match" if answers_match else "THE ANSWERS DIFFER",
        sep="; ",
    )
    if args.chart:
        speedups = {folder.name: result.speedups for folder, result in zip(args.models, results, strict=True)}
        title = f"How many times as fast as each peer {args.subject} is, on {args.threads} threads"
        args.chart.write_text(speedup_chart(title, args.peers, speedups))
    return 0 if answers_match else 1


if __name__ == "__main__":
    sys.exit(main())
