"""Ferrule runs ONNX models. Its classes are called as those of onnxruntime are."""

from ferrule import capi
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
from ferrule._install import disable_telemetry_events, install, set_default_logger_verbosity
from ferrule._io_binding import IOBinding
from ferrule._logger import Logger, Severity, set_default_logger_severity
from ferrule._native import (
    DeviceBuffer,
    Engine,
    ExecutionContext,
    Network,
    NetworkTensor,
    Profile,
    Stream,
    available_devices,
)
from ferrule._native import version as __version__
from ferrule._operators import CustomOperator, TensorType
from ferrule._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    Placement,
    RunOptions,
    SessionOptions,
)
from ferrule._ort_value import OrtDevice, OrtValue
from ferrule._providers import get_available_providers, get_device
from ferrule._reports import IoTensor, MemoryUsage, ModelMetadata, NodeArg, NodePlacement, NodeTime, ProfileEvent
from ferrule._session import InferenceSession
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
    "ExecutionOrder",
    "FileError",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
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
    "OrtDevice",
    "OrtValue",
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
    "capi",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
