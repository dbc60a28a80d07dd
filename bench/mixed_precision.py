#!/usr/bin/env python3
"""Compares mixed with full precision, in memory, time and answers: mixed_precision.py FOLDER/MODEL... [--batch N]"""

import argparse
import multiprocessing
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import ferrule

ROUNDS = 15


def peak_megabytes() -> float:
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def load(folder: Path, mixed: bool) -> ferrule.InferenceSession:
    return ferrule.SessionBuilder().with_intra_threads(2).with_mixed_precision(mixed).load(folder / "model.onnx")


def memory(folder: Path, mixed: bool, feed: dict[str, Any]) -> str:
    before = peak_megabytes()
    session = load(folder, mixed)
    session.run(None, feed)
    return f"{peak_megabytes() - before:.0f} MB, of which {session.engine.memory_usage().peak / 1e6:.1f} activations"


def seconds(session: ferrule.InferenceSession, feed: dict[str, Any]) -> float:
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start


def compare(folder: Path, batch: int) -> None:
    feed = {name: np.repeat(value, batch, axis=0) for name, value in np.load(folder / "inputs.npz").items()}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = [pool.apply(memory, (folder, mixed, feed)) for mixed in (False, True)]
    full, mixed = load(folder, False), load(folder, True)
    exact, rounded = (session.run(None, feed)[0].astype(np.float64) for session in (full, mixed))
    cosines = (exact * rounded).sum(-1) / np.linalg.norm(exact, axis=-1) / np.linalg.norm(rounded, axis=-1)
    ratio = median(seconds(mixed, feed) / seconds(full, feed) for _ in range(ROUNDS))
    print(f"{folder.name}: full {sizes[0]}; mixed {sizes[1]}; {ratio:.2f} of the time")
    print(
        f"  error {np.abs(rounded - exact).max() / np.abs(exact).max():.1e} of the largest, cosine {cosines.min():.7f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()
    for model in arguments.folders:
        compare(model, arguments.batch)
