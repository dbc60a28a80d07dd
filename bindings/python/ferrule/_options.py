"""The settings of a session."""

from dataclasses import dataclass, field
from enum import IntEnum

from ferrule._errors import InvalidArgumentError
from ferrule._logger import Logger, Severity
from ferrule._operators import CustomOperator


class GraphOptimizationLevel(IntEnum):
    """How far a model is rewritten before it runs. The names and numbers are those of onnxruntime."""

    ORT_DISABLE_ALL = 0
    """The graph runs as it was written."""
    ORT_ENABLE_BASIC = 1
    """Constants are folded and the graph is simplified."""
    ORT_ENABLE_EXTENDED = 2
    """Also fuses neighbouring operators into single kernels."""
    ORT_ENABLE_ALL = 99
    """Also uses algorithms that round differently, such as Winograd convolution."""


def optimization_number(level: GraphOptimizationLevel) -> int:
    """A level as the engine numbers it."""
    levels = list(GraphOptimizationLevel)
    if level not in levels:
        raise InvalidArgumentError(f"{level!r} is not a GraphOptimizationLevel")
    return levels.index(level)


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
class SessionOptions:
    """Settings that are read when a model is loaded."""

    intra_op_num_threads: int = 0
    """The threads that one node may use, the caller's included. 0 means every CPU that the process may use."""
    inter_op_num_threads: int = 0
    """The nodes that run at once in parallel execution. 0 means one for each CPU."""
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = 2
    """The least severe messages to print: 0 verbose, 1 info, 2 warning, 3 error, 4 fatal. -1 also means 2."""
    logger: Logger | None = None
    """Takes the messages instead, by its own threshold."""
    mixed_precision: bool = False
    """Keeps large weights and large activations as float16. Arithmetic stays float32."""
    workspace_limit: int | None = None
    """Faster algorithms are passed over if they would need more temporary bytes than this."""
    enable_cpu_mem_arena: bool = True
    """The memory pool, which keeps the memory of activations from one run to the next."""
    memory_limit: int | None = None
    """A run raises OutOfMemoryError if the activations of all runs in progress would take more bytes than this."""
    enable_profiling: bool = False
    placement: Placement = field(default_factory=Placement)
    custom_operators: list[CustomOperator] = field(default_factory=list)
    extra_outputs: list[str] = field(default_factory=list)
    """Intermediate tensors, by name, that become outputs after the model's own."""
    map_engine_files: bool = True
    """If this is false, engine files are copied, and nothing depends on them afterwards."""
    check_weights: bool = True
    """If this is false, only an engine file's graph is checked for damage, and not its weights."""

    def _optimization(self) -> int:
        return optimization_number(self.graph_optimization_level)

    def _logger(self) -> Logger:
        if self.log_severity_level not in range(-1, 5):
            raise InvalidArgumentError(f"log_severity_level is {self.log_severity_level}, but must be from 0 to 4")
        return self.logger or (Logger() if self.log_severity_level == -1 else Logger(Severity(self.log_severity_level)))
