#!/usr/bin/env python3
"""Writes single attention operators over long sequences, for race.py: long_attention.py FOLDER"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

Feed = dict[str, NDArray[Any]]
HEAD_SIZE = 64


def floats(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def causal(tokens: int, heads: int) -> tuple[onnx.NodeProto, Feed]:
    feed = dict(zip("qkv", floats(3, 1, heads, tokens, HEAD_SIZE), strict=True))
    return helper.make_node("Attention", list(feed), ["y"], is_causal=1), feed


def multi_head(tokens: int, heads: int) -> tuple[onnx.NodeProto, Feed]:
    feed = dict(zip("qkv", floats(3, 1, tokens, heads * HEAD_SIZE), strict=True))
    attributes: dict[str, Any] = {"domain": "com.microsoft", "num_heads": heads, "unidirectional": 1}
    return helper.make_node("MultiHeadAttention", list(feed), ["y"], **attributes), feed


def grouped(tokens: int, heads: int, window: int = -1) -> tuple[onnx.NodeProto, Feed]:
    keys, values = floats(2, 1, tokens, heads // 4 * HEAD_SIZE)
    feed: Feed = {"q": floats(1, tokens, heads * HEAD_SIZE), "k": keys, "v": values}
    feed |= {"last": np.array([tokens - 1], np.int32), "total": np.array(tokens, np.int32)}
    inputs, outputs = ["q", "k", "v", "", "", "last", "total"], ["y", "keys", "values"]
    attributes: dict[str, Any] = {"domain": "com.microsoft", "num_heads": heads, "kv_num_heads": heads // 4}
    return helper.make_node("GroupQueryAttention", inputs, outputs, local_window_size=window, **attributes), feed


def save(folder: Path, node: onnx.NodeProto, feed: Feed) -> None:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feed.items()
    ]
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in node.output]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph([node], "g", inputs, outputs), opset_imports=opsets, ir_version=11)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **feed)


def main() -> None:
    folder = Path(sys.argv[1])
    save(folder / "causal_20000", *causal(20000, heads=1))
    save(folder / "causal_512", *causal(512, heads=12))
    save(folder / "multi_head_2048", *multi_head(2048, heads=12))
    save(folder / "grouped_12000", *grouped(12000, heads=8))
    save(folder / "grouped_window_12000", *grouped(12000, heads=8, window=512))
    save(folder / "grouped_128", *grouped(128, heads=32))


if __name__ == "__main__":
    main()
