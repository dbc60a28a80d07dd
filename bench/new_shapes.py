#!/usr/bin/env python3
"""Times a text model's first run on each sequence length against its second: new_shapes.py FOLDER/minilm_s128"""

import random
import sys
import time
from pathlib import Path
from statistics import mean, median

import numpy as np

import ferrule


def main() -> None:
    folder = Path(sys.argv[1])
    session = ferrule.InferenceSession(folder / "model.onnx", ferrule.SessionOptions(intra_op_num_threads=2))
    saved = dict(np.load(folder / "inputs.npz"))
    session.run(None, saved)
    lengths = [length for length in range(32, 257) if length != next(iter(saved.values())).shape[1]]
    random.Random(0).shuffle(lengths)

    def seconds(length: int) -> float:
        feed = {name: np.resize(values, (1, length)) for name, values in saved.items()}
        start = time.perf_counter()
        session.run(None, feed)
        return time.perf_counter() - start

    runs = [[seconds(length) for _ in range(3)] for length in lengths]
    # Noise alone lifts a mean of ratios above 1. The second line shows by how much.
    for label, index in (("first / second", 0), ("second / third", 1)):
        ratios = [times[index] / times[index + 1] for times in runs]
        print(f"{label} run, over {len(ratios)} lengths: mean {mean(ratios):.3f}, median {median(ratios):.3f}")


if __name__ == "__main__":
    main()
