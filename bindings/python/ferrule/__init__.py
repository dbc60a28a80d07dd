"""Ferrule runs ONNX models. Its classes are called as those of onnxruntime are."""

from ferrule._builder import Builder, BuilderConfig, Runtime
from ferrule._errors import (
    CancelledError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    OutOfMemoryError,
    UnsupportedError,
)
from ferrule._generator import Generator, TokenStream
from ferrule._logger import Logger, Severity
from ferrule._native import (
    DeviceBuffer,
    Engine,
    ExecutionContext,
    Network,
    NetworkTensor,
    Profile,
    RunOptions,
    Stream,
    available_devices,
)
from ferrule._native import version as __version__
from ferrule._operators import CustomOperator, TensorType
from ferrule._options import ExecutionMode, GraphOptimizationLevel, Placement, SessionOptions
from ferrule._reports import IoTensor, MemoryUsage, ModelMetadata, NodeArg, NodePlacement, NodeTime, ProfileEvent
from ferrule._session import InferenceSession, get_available_providers
from ferrule._session_builder import SessionBuilder

__all__ = [
    "Builder",
    "BuilderConfig",
    "CancelledError",
    "CustomOperator",
    "DeviceBuffer",
    "Engine",
    "Error",
    "ExecutionContext",
    "ExecutionMode",
    "FileError",
    "Generator",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "IoTensor",
    "Logger",
    "MemoryUsage",
    "ModelMetadata",
    "Network",
    "NetworkTensor",
    "NodeArg",
    "NodePlacement",
    "NodeTime",
    "OutOfMemoryError",
    "Placement",
    "Profile",
    "ProfileEvent",
    "RunOptions",
    "Runtime",
    "SessionBuilder",
    "SessionOptions",
    "Severity",
    "Stream",
    "TensorType",
    "TokenStream",
    "UnsupportedError",
    "__version__",
    "available_devices",
    "get_available_providers",
]
