#!/usr/bin/env python3
"""Races narrow models against ONNX Runtime and their fp32 twins: quantized.py NARROW_FOLDER=FP32_FOLDER..."""

import argparse
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime

import ferrule

THREADS = 2


def load_theirs(folder: Path, exact: bool = False) -> Any:
    """Without VNNI, ONNX Runtime's integer sums saturate unless it is asked for `exact` ones, which take longer."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def milliseconds(session: Any, feed: dict[str, Any]) -> float:
    time.sleep(0.2)  # For the other engine's threads to stop spinning.
    times: list[float] = []
    while sum(times) < 0.4 or len(times) < 3:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return median(times) * 1e3


def error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def race(narrow: Path, full: Path, rounds: int, exact_sums: bool) -> None:
    feed = dict(np.load(narrow / "inputs.npz"))
    builder = ferrule.SessionBuilder().with_intra_threads(THREADS)
    sessions = [builder.load(narrow / "model.onnx"), load_theirs(narrow, exact_sums), builder.load(full / "model.onnx")]
    times = np.array([[milliseconds(session, feed) for session in sessions] for _ in range(rounds)])
    ours, theirs, twin = np.median(times, axis=0)
    _, over_theirs, over_twin = np.median(times / times[:, :1], axis=0)
    print(f"{narrow.name}: {ours:.1f} ms; ONNX Runtime {theirs:.1f}, {over_theirs:.2f}x;", end=" ")
    print(f"fp32 {twin:.1f}, {over_twin:.2f}x")
    own, usual, truth, exact = (session.run(None, feed)[0] for session in (*sessions, load_theirs(narrow, exact=True)))
    print(
        f"  error against fp32: {error(own, truth):.2e}; ONNX Runtime's {error(usual, truth):.2e},"
        f" with exact sums {error(exact, truth):.2e};"
        f" between the engines {error(own, usual):.1e} and {error(own, exact):.1e}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+")
    parser.add_argument("--exact-sums", action="store_true", help="time ONNX Runtime with sums that do not saturate")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    for pair in arguments.pairs:
        narrow_folder, full_folder = map(Path, pair.split("="))
        race(narrow_folder, full_folder, arguments.rounds, arguments.exact_sums)
