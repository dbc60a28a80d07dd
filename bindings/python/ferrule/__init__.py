"""Ferrule runs ONNX models, under the names of onnxruntime, and trains them, under those of PyTorch."""

from ferrule import capi, data, nn, optim
from ferrule._autograd import enable_grad, grad, gradcheck, gradgradcheck, is_grad_enabled, no_grad
from ferrule._batcher import Batcher
from ferrule._builder import Builder, BuilderConfig, Runtime
from ferrule._compile import compile as compile
from ferrule._errors import (
    CancelledError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    OutOfMemoryError,
    OverloadedError,
    UnsupportedError,
)
from ferrule._functions import *  # noqa: F403
from ferrule._generator import Generator, TokenStream
from ferrule._install import install
from ferrule._io_binding import IOBinding
from ferrule._logger import Logger, Severity, set_default_logger_severity
from ferrule._memory_info import OrtAllocatorType, OrtMemoryInfo, OrtMemType
from ferrule._native import (
    BatcherUsage,
    Completion,
    DeviceBuffer,
    Engine,
    ExecutionContext,
    GeneratedToken,
    KvCacheUsage,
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
    Limits,
    Placement,
    RunOptions,
    SessionOptions,
)
from ferrule._ort_value import OrtDevice, OrtValue
from ferrule._process_settings import (
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_verbosity,
    set_seed,
)
from ferrule._providers import get_all_providers, get_available_providers, get_device
from ferrule._reports import IoTensor, MemoryUsage, ModelMetadata, NodeArg, NodePlacement, NodeTime, ProfileEvent
from ferrule._saving import (
    export,
    load_checkpoint,
    load_json,
    load_safetensors,
    save_checkpoint,
    save_json,
    save_safetensors,
)
from ferrule._session import InferenceSession
from ferrule._session_builder import SessionBuilder
from ferrule._tensor import Tensor
from ferrule._text_generator import TextGenerator
from ferrule._tuning import TunedVariant, TuneReport, tune
from ferrule.nn import Module

__all__ = [
    "Batcher",
    "BatcherUsage",
    "Builder",
    "BuilderConfig",
    "CancelledError",
    "Completion",
    "CustomOperator",
    "DeviceBuffer",
    "Engine",
    "Error",
    "ExecutionContext",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "GeneratedToken",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "IoTensor",
    "KvCacheUsage",
    "Limits",
    "Logger",
    "MemoryUsage",
    "ModelMetadata",
    "Module",
    "Network",
    "NetworkTensor",
    "NodeArg",
    "NodePlacement",
    "NodeTime",
    "OrtAllocatorType",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "OutOfMemoryError",
    "OverloadedError",
    "Placement",
    "Profile",
    "ProfileEvent",
    "RunOptions",
    "Runtime",
    "SessionBuilder",
    "SessionOptions",
    "Severity",
    "Stream",
    "Tensor",
    "TensorType",
    "TextGenerator",
    "TokenStream",
    "TuneReport",
    "TunedVariant",
    "UnsupportedError",
    "__version__",
    "available_devices",
    "capi",
    "data",
    "disable_telemetry_events",
    "enable_grad",
    "enable_telemetry_events",
    "export",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "install",
    "is_grad_enabled",
    "load_checkpoint",
    "load_json",
    "load_safetensors",
    "nn",
    "no_grad",
    "optim",
    "preload_dlls",
    "save_checkpoint",
    "save_json",
    "save_safetensors",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "tune",
]
# The functions on tensors are left out: `from ferrule import *` must not hide `sum`, `max` and other built-ins.
