"""Values in the forms of the Open Inference Protocol: JSON, and the bytes of its binary extension."""

import math
import re
from itertools import chain
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from ferrule._reports import NodeArg
from ferrule.serve._endpoint import parse_json
from ferrule.serve._errors import RequestError
from ferrule.serve._forms import InputTensor

_BYTES_PER_JSON_VALUE = 64  # As a Python object, and then as text.
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# Each datatype, with its name in ONNX and its dtype.
_TYPES: dict[str, tuple[str, np.dtype[Any]]] = {
    "BOOL": ("bool", np.dtype(bool)),
    "FP16": ("float16", np.dtype(np.float16)),
    "BF16": ("bfloat16", np.dtype(ml_dtypes.bfloat16)),
    "FP32": ("float", np.dtype(np.float32)),
    "FP64": ("double", np.dtype(np.float64)),
    "BYTES": ("string", np.dtype(object)),
    **{name.upper(): (name, np.dtype(name)) for name in _INTEGERS},
}
_JSON_KINDS: dict[str, set[type]] = {"BOOL": {bool}, "BYTES": {str}, **{name.upper(): {int} for name in _INTEGERS}}
_BY_ONNX_NAME = {f"tensor({name})": datatype for datatype, (name, _) in _TYPES.items()}
_BY_DTYPE = {dtype: datatype for datatype, (_, dtype) in _TYPES.items()}


def _content_type(spec: NodeArg) -> str:
    return re.sub(r"^optional\((.*)\)$", r"\1", spec.type)


def describe(spec: NodeArg) -> dict[str, Any]:
    """A map is one JSON text, and a sequence has one for each item."""
    if not _content_type(spec).startswith("tensor"):
        return {"name": spec.name, "datatype": "BYTES", "shape": [-1]}
    shape = [size if isinstance(size, int) else -1 for size in spec.shape]
    return {"name": spec.name, "datatype": _BY_ONNX_NAME.get(_content_type(spec), "INVALID"), "shape": shape}


def _strings_from(data: memoryview, count: int) -> list[bytes]:
    strings: list[bytes] = []
    end = 0
    while end + 4 <= len(data) and len(strings) < count:
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        strings.append(bytes(data[start:end]))
    if end != len(data):
        raise ValueError("the lengths of its strings do not add up to its binary_data_size")
    return strings


def _from_bytes(data: memoryview, datatype: str, count: int) -> NDArray[Any]:
    if datatype == "BYTES":
        return np.array(_strings_from(data, count), object)
    if datatype == "BOOL":
        return np.frombuffer(data, np.uint8).astype(bool)
    return np.frombuffer(data, _TYPES[datatype][1])


def _from_json(data: list[Any], datatype: str, shape: list[int]) -> NDArray[Any]:
    for size in shape[1:] if data and isinstance(data[0], list) else ():
        if not all(isinstance(row, list) and len(row) == size for row in data):
            raise ValueError(f"its data is neither flat, nor nested as its shape {shape} says")
        data = list(chain.from_iterable(data))
    kinds = _JSON_KINDS.get(datatype, {int, float})
    if not set(map(type, data)) <= kinds:
        raise ValueError(f"its data has a value that is not {datatype}")
    dtype = _TYPES[datatype][1]
    if data and "INT" in datatype and not np.iinfo(dtype).min <= min(data) <= max(data) <= np.iinfo(dtype).max:
        raise ValueError(f"its data has a value beyond the range of {datatype}")
    with np.errstate(over="ignore"):
        return np.array(data, np.float64).astype(dtype) if float in kinds else np.array(data, dtype)


def _container_from(texts: NDArray[Any], declared: str) -> Any:
    items = [parse_json(text.encode() if isinstance(text, str) else text, "an item of an input") for text in texts.flat]
    if "map(int64" in declared:
        items = [{int(key): value for key, value in item.items()} if isinstance(item, dict) else item for item in items]
    if declared.startswith("seq"):
        return items
    if len(items) != 1:
        raise ValueError("a map must be one JSON text")
    return items[0]


def read_input(given: InputTensor, binary: memoryview | None, spec: NodeArg) -> Any:
    try:
        if given.datatype != (expected := describe(spec)["datatype"]) or expected not in _TYPES:
            raise ValueError(f"its datatype is {given.datatype[:20]!r}, but the model takes {expected} ({spec.type})")
        count = math.prod(given.shape)
        if binary is not None and given.data is None:
            array = _from_bytes(binary, given.datatype, count)
        elif given.data is not None and binary is None:
            array = _from_json(given.data, given.datatype, given.shape)
        else:
            raise ValueError("it needs either data or a binary_data_size")
        if array.size != count:
            raise ValueError(f"it has {array.size} elements, but its shape {given.shape} has {count}")
        declared = _content_type(spec)
        return array.reshape(given.shape) if declared.startswith("tensor") else _container_from(array, declared)
    except (ValueError, OverflowError) as error:
        raise RequestError(400, f"input '{spec.name}': {error}") from error


def bytes_to_write(value: Any, is_binary: bool) -> int:
    if isinstance(value, list):
        return sum(bytes_to_write(item, False) for item in value)
    if isinstance(value, dict):
        return 2 * len(value) * _BYTES_PER_JSON_VALUE
    return int(value.size * (value.itemsize if is_binary else _BYTES_PER_JSON_VALUE))


def write_output(name: str, value: Any, is_binary: bool) -> tuple[dict[str, Any], bytes]:
    """Its description, and what follows the JSON."""
    if not isinstance(value, np.ndarray):
        items = value if isinstance(value, list) else [value]
        value = np.array([to_json(item, fallback=lambda array: array.tolist()).decode() for item in items], object)
    if value.dtype not in _BY_DTYPE:
        raise RequestError(400, f"output '{name}' is {value.dtype}, for which the protocol has no datatype")
    described = {"name": name, "datatype": _BY_DTYPE[value.dtype], "shape": value.shape}
    if value.dtype != object:
        data = value.tobytes() if is_binary else value.ravel().tolist()
    else:
        strings = [text.encode(errors="surrogateescape") for text in value.flat]
        if is_binary:
            data = b"".join(len(text).to_bytes(4, "little") + text for text in strings)
        else:
            try:
                data = [text.decode() for text in strings]
            except UnicodeDecodeError as error:
                raise RequestError(400, f"output '{name}' is not UTF-8, so ask for it as binary data") from error
    if isinstance(data, bytes):
        return described | {"parameters": {"binary_data_size": len(data)}}, data
    return described | {"data": data}, b""
