#!/usr/bin/env python3
"""Times loading and running an engine file, beside ONNX Runtime and the .onnx file: engine_files.py FOLDER/MODEL...

Each load is in a new process, with the files in the page cache.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import ferrule

THREADS = 2
LOADS = 7
SECONDS = 15
CONTEXTS = 8


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def time_one_load(way: str, path: str) -> float:
    if way == "onnxruntime":
        import onnxruntime

        peer_options = onnxruntime.SessionOptions()
        peer_options.intra_op_num_threads = THREADS
        start = time.perf_counter()
        session = onnxruntime.InferenceSession(path, peer_options)
    else:
        options = ferrule.SessionOptions(
            intra_op_num_threads=THREADS, check_weights=way != "unchecked", map_engine_files=way != "copied"
        )
        start = time.perf_counter()
        session = ferrule.InferenceSession(path, options)
    seconds = time.perf_counter() - start
    del session
    return seconds


def load_times(model: Path, engine: Path) -> dict[str, float]:
    ways = {"onnxruntime": model, "onnx": model, "mapped": engine, "unchecked": engine, "copied": engine}
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(LOADS):
        for way, path in ways.items():
            times[way].append(float(subprocess.check_output([sys.executable, __file__, "--load", way, path])))
    return {way: round(1e3 * median(seconds), 1) for way, seconds in times.items()}


def run_ratio(model: Path, engine: Path, feed: dict[str, np.ndarray]) -> float:
    """The time of a run from the mapped file over that from the .onnx file, as the median of turns."""
    options = ferrule.SessionOptions(intra_op_num_threads=THREADS)
    mapped, usual = (ferrule.InferenceSession(path, options) for path in (engine, model))

    def seconds(session: ferrule.InferenceSession) -> float:
        start = time.perf_counter()
        session.run(None, feed)
        return time.perf_counter() - start

    ratios, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        ratios.append(seconds(mapped) / seconds(usual))
    return round(median(ratios), 3)


def memory_of_contexts(path: Path, feed: dict[str, np.ndarray]) -> list[int]:
    """How far the resident size has grown after one context has run, and after all have, at the same time."""
    before = resident_megabytes()
    engine = ferrule.Runtime().load(path)
    contexts, growth = [engine.create_context() for _ in range(CONTEXTS)], []
    for count in (1, CONTEXTS):
        streams = [ferrule.Stream() for _ in range(count)]
        for context, stream in zip(contexts, streams, strict=False):
            for name, value in feed.items():
                context.set_input(name, value)
            context.enqueue(stream)
        for stream in streams:
            stream.synchronize()
        growth.append(round(resident_megabytes() - before))
    return growth


def main() -> None:
    if sys.argv[1] == "--load":
        print(time_one_load(sys.argv[2], sys.argv[3]))
        return
    for folder in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            model, engine = folder / "model.onnx", Path(temporary) / "model.engine"
            feed = dict(np.load(folder / "inputs.npz"))
            ferrule.Builder().build_to_file(ferrule.Network.from_file(model), engine)
            report = {
                "file_mb": [round(path.stat().st_size / 1e6) for path in (model, engine)],
                "contexts_mb": memory_of_contexts(engine, feed),
                "load_ms": load_times(model, engine),
                "run_ratio": run_ratio(model, engine, feed),
            }
            print(folder.name, json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
