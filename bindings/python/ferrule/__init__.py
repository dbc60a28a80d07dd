"""Ferrule runs ONNX models. Its classes are called as those of onnxruntime are."""

from ferrule._errors import (
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    OutOfMemoryError,
    UnsupportedError,
)
from ferrule._native import version as __version__
from ferrule._options import GraphOptimizationLevel, SessionOptions
from ferrule._session import InferenceSession, ModelMetadata, NodeArg, get_available_providers

__all__ = [
    "Error",
    "FileError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "ModelMetadata",
    "NodeArg",
    "OutOfMemoryError",
    "SessionOptions",
    "UnsupportedError",
    "__version__",
    "get_available_providers",
]
