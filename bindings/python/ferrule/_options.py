"""The settings of sessions and of runs."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._logger import Logger, Severity, default_severity
from ferrule._operators import CustomOperator
from ferrule._ort_value import OrtValue

MatmulPrecision = Literal["highest", "high", "medium"]


class GraphOptimizationLevel(IntEnum):
    """How far a model is rewritten before it runs. The names and numbers are those of onnxruntime."""

    ORT_DISABLE_ALL = 0
    """The graph runs as it was written."""
    ORT_ENABLE_BASIC = 1
    """Constants are folded and the graph is simplified."""
    ORT_ENABLE_EXTENDED = 2
    """Also fuses neighbouring operators into single kernels."""
    ORT_ENABLE_LAYOUT = 3
    """The same, since layouts are chosen at every level."""
    ORT_ENABLE_ALL = 99
    """Also uses algorithms that round differently, such as Winograd convolution."""


def optimization_number(level: GraphOptimizationLevel) -> int:
    """A level as the engine numbers it."""
    if level not in list(GraphOptimizationLevel):
        raise InvalidArgumentError(f"{level!r} is not a GraphOptimizationLevel")
    return 3 if level == GraphOptimizationLevel.ORT_ENABLE_ALL else min(int(level), 2)


class ExecutionOrder(IntEnum):
    """A tuning key of onnxruntime. Ferrule has one order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _OptionsError(InvalidArgumentError, RuntimeError):
    """onnxruntime raises a RuntimeError for these."""


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _OptionsError(f"the options have no entry {key!r}")
    return entries[key]


def _add_array(arrays: dict[str, NDArray[Any]], name: str, array: NDArray[Any]) -> None:
    if not name or name in arrays:
        raise _OptionsError(f"the name {name!r} is empty, or has been given already")
    arrays[name] = array


def restore_over_defaults(settings: Any, state: tuple[None, dict[str, Any]]) -> None:
    """Unpickles settings. Those of an earlier release lack the fields that have been added since."""
    type(settings).__init__(settings)
    for name, value in state[1].items():
        setattr(settings, name, value)


class ExecutionMode(IntEnum):
    """Whether nodes that do not depend on each other run at the same time."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(kw_only=True, slots=True)
class Placement:
    """Which nodes run on which of the providers. What no other provider takes runs on the CPU."""

    cpu_only: bool = False
    least_bytes: int = 16 << 10
    """A node goes to the first provider that has it if it has a tensor this large, or its input is there already."""
    by_operator: dict[str, str] = field(default_factory=dict)
    """Device names by operator type. They win over the two settings above."""
    by_node: dict[str, str] = field(default_factory=dict)
    """Device names by node name. They win over all else."""


@dataclass(kw_only=True, slots=True)
class Limits:
    """Bounds on what a model may ask for, far above what real ones do. Lower them for models that are not trusted."""

    nesting: int = 100
    """Levels of subgraphs and of function calls. Each takes a few kilobytes of the calling thread's stack."""
    inlined_nodes: int = 1 << 21
    """The nodes that calls of the model's own functions expand to."""
    rank: int = 64
    """The axes of a tensor."""
    tensor_bytes: int = 256 << 30
    """One tensor, or one temporary of a kernel. An axis of size 0 counts as 1."""
    folded_bytes: int = 4 << 30
    """What constant folding may add to the weights, in all. The nodes that would add more run with the others."""


@dataclass(kw_only=True, slots=True)
class SessionOptions:
    """Settings that are read when a model is loaded."""

    intra_op_num_threads: int = 0
    """The threads that one node may use, the caller's included. 0 or -1 means every CPU that the process may use."""
    inter_op_num_threads: int = 0
    """The nodes that run at once in parallel execution. 0 means one for each CPU."""
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    """The least severe messages to print: 0 verbose, 1 info, 2 warning, 3 error, 4 fatal. -1 is the default."""
    logger: Logger | None = None
    """Takes the messages instead, by its own threshold."""
    mixed_precision: bool = False
    """Keeps large weights and large activations as float16. Arithmetic stays float32."""
    allow_tf32: bool = False
    """Lets a GPU round the operands of float GEMMs and convolutions to 10 bits of mantissa."""
    workspace_limit: int | None = None
    """Faster algorithms are passed over if they would need more temporary bytes than this, and than the plain ones."""
    enable_cpu_mem_arena: bool = True
    """The memory pool, which keeps the memory of activations from one run to the next."""
    memory_limit: int | None = None
    """A run raises OutOfMemoryError if the activations of all runs in progress would take more bytes than this."""
    limits: Limits = field(default_factory=Limits)
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    """How the name of the file begins that `end_profiling` writes."""
    optimized_model_filepath: str | os.PathLike[str] = ""
    """If this is not empty, the model is also written there as ONNX, with the optimizations up to the basic ones."""
    placement: Placement = field(default_factory=Placement)
    custom_operators: list[CustomOperator] = field(default_factory=list)
    extra_outputs: list[str] = field(default_factory=list)
    """Intermediate tensors, by name, that become outputs after the model's own."""
    map_engine_files: bool = True
    """If this is false, engine files are copied, and nothing depends on them afterwards."""
    check_weights: bool = True
    """If this is false, only an engine file's graph is checked for damage, and not its weights."""
    denormal_as_zero: bool = False
    """Runs on the CPU take denormal floats as zero. Some processors are a hundred times slower on them."""
    skip_padding: bool = False
    """An encoder computes only the tokens that its mask keeps, and the padded rows of its outputs are zeros."""

    # Tuning keys of onnxruntime, which change nothing here.
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    matmul_precision: MatmulPrecision | None = None
    """How accurate the GEMMs of floats must be: as float32 ("highest"), as TF32 ("high") or as bfloat16 ("medium").

    With None, the variable FERRULE_MATMUL_PRECISION decides, then an engine file's setting, and then it is "highest".
    """
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _fixed_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _libraries: list[str] = field(default_factory=list, init=False, repr=False)
    _initializers: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False, compare=False)
    _external_files: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False, compare=False)

    __setstate__ = restore_over_defaults

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Sets one of onnxruntime's keys. If it matters and is not obeyed, loading the model logs a warning."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value that `add_session_config_entry` gave a key."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the inputs' dynamic axes of that name, or of that denotation."""
        self._fixed_sizes[name] = size

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Loads a library of operators that was written for ONNX Runtime, such as onnxruntime-extensions."""
        # A bare name is for the system's loader to find.
        name = os.path.abspath(path) if os.path.exists(path) else os.fspath(path)
        _native.check_operator_library(name)
        self._libraries.append(name)

    def add_initializer(self, name: str, ort_value: OrtValue | NDArray[Any]) -> None:
        """Has a tensor take the place of the model's initializer of that name, type and shape. Loading copies it."""
        _add_array(self._initializers, name, ort_value.numpy() if isinstance(ort_value, OrtValue) else ort_value)

    def add_external_initializers(self, names: Sequence[str], ort_values: Sequence[OrtValue | NDArray[Any]]) -> None:
        """The same for several. If the model keeps them in other files, those need not exist."""
        if len(names) != len(ort_values):
            raise _OptionsError(f"there are {len(names)} names for {len(ort_values)} values")
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[bytes | bytearray | memoryview], lengths: Sequence[int]
    ) -> None:
        """Gives the bytes of the model's external data files, by the names that it has for them."""
        if not len(names) == len(buffers) == len(lengths):
            raise _OptionsError(f"there are {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            _add_array(self._external_files, name, np.frombuffer(buffer, np.uint8)[:length])

    def _operators(self) -> list[CustomOperator | str]:
        return [*self._libraries, *self.custom_operators]

    def _snapshot(self) -> "SessionOptions":
        """A copy that later changes do not reach. It shares the weights and the callables."""
        shared = [self.logger, *self.custom_operators, *self._initializers.values(), *self._external_files.values()]
        return copy.deepcopy(self, {id(item): item for item in shared})

    def _optimization(self) -> int:
        return optimization_number(self.graph_optimization_level)

    def _logger(self) -> Logger:
        if self.log_severity_level not in range(-1, 5):
            raise InvalidArgumentError(f"log_severity_level is {self.log_severity_level}, but must be from 0 to 4")
        level = self.log_severity_level
        return self.logger or Logger(default_severity() if level == -1 else Severity(level))


class RunOptions(_native.RunOptions):
    """Ways to stop runs early, `terminate` and `timeout`. They then raise CancelledError."""

    # Tuning keys of onnxruntime, which change nothing here: a run logs nothing, and computes only what is asked for.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    def __init__(self, *, timeout: float | None = None) -> None:
        super().__init__(timeout=timeout)
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps one of onnxruntime's tuning keys for a run. None of them changes anything."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value that `add_run_config_entry` gave a key."""
        return _entry(self._entries, key)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"terminate": self.terminate, "timeout": self.timeout}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__init__()
        for name, value in state.items():
            setattr(self, name, value)
