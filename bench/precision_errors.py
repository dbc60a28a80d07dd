#!/usr/bin/env python3
"""How far each `matmul_precision` is from `highest`, beside TF32 and bfloat16: precision_errors.py FOLDER/MODEL...

make_trained_models.py writes the folders. The error is the relative L2 distance of the first output, over all samples.
TF32 and bfloat16 are simulated, by rounding the operands of each MatMul, Gemm and Conv that has weights.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import ferrule

MOST_SAMPLES = 8
# float16 has the 11 bits of TF32.
SIMULATED = {"as TF32": onnx.TensorProto.FLOAT16, "as bfloat16": onnx.TensorProto.BFLOAT16}


def with_rounded_operands(path: Path, narrow_type: int) -> bytes:
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        if node.op_type in ("MatMul", "Gemm", "Conv") and node.input[1] in weights:
            for index in (0, 1):
                narrow, wide = f"{node.output[0]} narrow {index}", f"{node.output[0]} wide {index}"
                nodes.append(onnx.helper.make_node("Cast", [node.input[index]], [narrow], to=narrow_type))
                nodes.append(onnx.helper.make_node("Cast", [narrow], [wide], to=onnx.TensorProto.FLOAT))
                node.input[index] = wide
        nodes.append(node)
    graph = onnx.helper.make_graph(nodes, "rounded", model.graph.input, model.graph.output, model.graph.initializer)
    return bytes(onnx.helper.make_model(graph, opset_imports=model.opset_import).SerializeToString())


def errors_of(folder: Path) -> dict[str, float]:
    path = folder / "model.onnx"
    feeds = [dict(np.load(sample)) for sample in sorted(folder.glob("samples/*.npz"))[:MOST_SAMPLES]]

    def outputs(model: Path | bytes, **options: Any) -> Any:
        session = ferrule.InferenceSession(model, ferrule.SessionOptions(**options))
        return np.concatenate([session.run(None, feed)[0].ravel() for feed in feeds])

    exact = outputs(path, matmul_precision="highest")
    results = {level: outputs(path, matmul_precision=level) for level in ("high", "medium")}
    unoptimized = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, narrow_type in SIMULATED.items():
        results[name] = outputs(with_rounded_operands(path, narrow_type), graph_optimization_level=unoptimized)
    return {name: float(np.linalg.norm(result - exact) / np.linalg.norm(exact)) for name, result in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    for folder in parser.parse_args().models:
        print(f"{folder.name:16}", *(f"{name} {error:.1e}" for name, error in errors_of(folder).items()), sep="  ")


if __name__ == "__main__":
    main()
