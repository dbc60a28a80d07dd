#!/usr/bin/env python3
"""Measures what matters to a process that stays up: large graphs, idle CPU use, stopping, and the growth of memory."""

import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ferrule

Nodes = list[onnx.NodeProto]
WIDTH = 8


def model_of(nodes: Nodes, width: int = WIDTH) -> bytes:
    """From `x` to the last node's result. Nodes may also read the constants `bias`, `matrix` and `yes`."""
    constants = {"bias": np.ones(width, np.float32), "matrix": np.eye(width, dtype=np.float32), "yes": np.array(True)}
    graph = helper.make_graph(
        nodes,
        "serving",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["rows", width])],
        [onnx.ValueInfoProto(name=nodes[-1].output[0])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())


def chain(count: int, *steps: tuple[str, ...]) -> Nodes:
    """Each step is an operator, and its inputs after the result of the step before."""
    names = ["x", *(f"v{i}" for i in range(count))]
    cycle = [steps[i % len(steps)] for i in range(count)]
    return [helper.make_node(op, [names[i], *others], [names[i + 1]]) for i, (op, *others) in enumerate(cycle)]


def layers(count: int) -> Nodes:
    return chain(count, ("MatMul", "matrix"), ("Add", "bias"), ("Tanh",), ("Softmax",))


def fan(count: int) -> Nodes:
    branches = [helper.make_node("Elu", ["x"], [f"v{i}"], alpha=float(i)) for i in range(count - 1)]
    return [*branches, helper.make_node("Concat", [node.output[0] for node in branches], ["y"], axis=0)]


GRAPHS: dict[str, Callable[[int], Nodes]] = {
    "layers that share their weights": layers,
    "the same, listed backwards": lambda count: [*reversed(layers(count - 1)), *chain(count, ("Neg",))[-1:]],
    "branches that meet in one node": fan,
    "shapes that depend on data": lambda count: chain(count, ("Unique",), ("Neg",)),
}


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def feed(rows: int, width: int = WIDTH) -> dict[str, np.ndarray]:
    return {"x": np.ones((rows, width), np.float32)}


def start_up(model: bytes) -> str:
    start = time.perf_counter()
    session = ferrule.InferenceSession(model)
    return f"{time.perf_counter() - start:.2f} + {seconds(lambda: session.run(None, feed(1))):.2f} s"


def idle_use(threads: int) -> str:
    session = ferrule.InferenceSession(model_of(layers(4), 256), ferrule.SessionOptions(intra_op_num_threads=threads))
    inputs, start, used = feed(256, 256), time.perf_counter(), time.process_time()
    for _ in range(50):
        session.run(None, inputs)
        time.sleep(0.1)
    return f"{(time.process_time() - used) / (time.perf_counter() - start):.1%} of a core on {threads} threads"


def time_to_stop() -> float:
    values = [onnx.ValueInfoProto(name=name) for name in ("trip", "goes_on", "carried")]
    loop = helper.make_node("Loop", ["", "yes", "x"], ["y"], body=helper.make_graph([], "body", values, values[1:]))
    session, options = ferrule.InferenceSession(model_of([loop])), ferrule.RunOptions()
    run = session.run_async(None, feed(1), run_options=options)
    time.sleep(0.5)
    options.terminate = True
    return seconds(run.exception)


def growth(action: Callable[[int], object], count: int) -> str:
    """Resident memory after each quarter of the calls."""
    sizes = []
    for i in range(1, count + 1):
        action(i)
        if i % (count // 4) == 0:
            sizes.append(f"{resident_mb():.1f}")
    return ", ".join(sizes) + " MB"


def main() -> None:
    model = model_of(layers(40), 64)
    session = ferrule.InferenceSession(model)
    rows = np.random.default_rng(0).permutation(8000) + 1
    print("8,000 distinct shapes:", growth(lambda i: session.run(None, feed(rows[i - 1], 64)), len(rows)))
    print("4,000 sessions:", growth(lambda _: ferrule.InferenceSession(model).run(None, feed(9, 64)), 4000))
    print("10 requests a second:", "; ".join(idle_use(threads) for threads in (2, 16)))
    print(f"An endless Loop stops in {time_to_stop() * 1e3:.1f} ms")
    for name, nodes in GRAPHS.items():
        times = (f"{count:,} nodes {start_up(model_of(nodes(count)))}" for count in (25_000, 50_000, 200_000))
        print(f"Loading and the first run, {name}:", "; ".join(times), flush=True)


if __name__ == "__main__":
    main()
