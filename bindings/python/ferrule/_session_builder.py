"""Setting options in a chain of calls."""

from collections.abc import Callable, Sequence
from typing import Any

from ferrule import _native
from ferrule._loading import Model, Path, load, make_loader
from ferrule._logger import Logger
from ferrule._operators import CustomOperator
from ferrule._options import ExecutionMode, GraphOptimizationLevel, Limits, MatmulPrecision, Placement, SessionOptions
from ferrule._origin import Origin
from ferrule._session import InferenceSession


class SessionBuilder:
    """Sets options in a chain of calls, and loads a model in any of several ways. SessionOptions explains each.

    session = ferrule.SessionBuilder().with_intra_threads(4).with_profiling().load("model.onnx")
    """

    def __init__(self, options: SessionOptions | None = None) -> None:
        self.options = options._snapshot() if options else SessionOptions()
        self._providers: list[str] = []

    def _set(self, name: str, value: Any) -> "SessionBuilder":
        setattr(self.options, name, value)
        return self

    def with_optimization(self, level: GraphOptimizationLevel) -> "SessionBuilder":
        """Sets how far the graph is rewritten."""
        return self._set("graph_optimization_level", level)

    def with_intra_threads(self, threads: int) -> "SessionBuilder":
        """Sets the threads that share the work of one node. 0 means every CPU that the process may use."""
        return self._set("intra_op_num_threads", threads)

    def with_inter_threads(self, threads: int) -> "SessionBuilder":
        """Sets the threads that run independent nodes under parallel execution."""
        return self._set("inter_op_num_threads", threads)

    def with_parallel_execution(self, on: bool = True) -> "SessionBuilder":
        """Lets nodes that do not depend on each other run at the same time."""
        return self._set("execution_mode", ExecutionMode.ORT_PARALLEL if on else ExecutionMode.ORT_SEQUENTIAL)

    def with_mixed_precision(self, on: bool = True) -> "SessionBuilder":
        """Keeps large weights and activations as float16."""
        return self._set("mixed_precision", on)

    def with_matmul_precision(self, precision: MatmulPrecision) -> "SessionBuilder":
        """Sets how accurate the GEMMs of floats must be: "highest", "high" or "medium"."""
        return self._set("matmul_precision", precision)

    def with_memory_pool(self, on: bool = True) -> "SessionBuilder":
        """Keeps the memory of activations from one run to the next."""
        return self._set("enable_cpu_mem_arena", on)

    def with_memory_limit(self, nbytes: int) -> "SessionBuilder":
        """Bounds the memory of activations, over all runs at one time."""
        return self._set("memory_limit", nbytes)

    def with_limits(self, limits: Limits) -> "SessionBuilder":
        """Bounds what the model may ask for."""
        return self._set("limits", limits)

    def with_profiling(self, on: bool = True) -> "SessionBuilder":
        """Records the time of each step, for `engine.take_profile()`."""
        return self._set("enable_profiling", on)

    def with_placement(self, placement: Placement) -> "SessionBuilder":
        """Says which device runs which nodes."""
        return self._set("placement", placement)

    def with_logger(self, logger: Logger) -> "SessionBuilder":
        """Says where messages go."""
        return self._set("logger", logger)

    def with_operator(self, operator: CustomOperator) -> "SessionBuilder":
        """Adds a custom operator, which replaces any built-in one of its name."""
        return self._set("custom_operators", [*self.options.custom_operators, operator])

    def with_extra_output(self, name: str) -> "SessionBuilder":
        """Makes a tensor of the main graph an output, after the model's own."""
        return self._set("extra_outputs", [*self.options.extra_outputs, name])

    def with_providers(self, names: Sequence[str]) -> "SessionBuilder":
        """Devices, the most preferred first. One that is absent is an error, unless a later one is there."""
        self._providers = [names] if isinstance(names, str) else list(names)
        return self

    def load(self, model: Model) -> InferenceSession:
        """From a path, bytes, a binary stream that need not seek, or a Network. An engine file serves as well."""
        origin = Origin.of(model)
        return self._session(load(make_loader(self.options, self._providers), origin.data or model), origin)

    def load_mapped(self, path: Path) -> InferenceSession:
        """Uses weights where they lie, if they need no packing. The files must not be rewritten afterwards."""
        return self._session(make_loader(self.options, self._providers).load_mapped(path), Origin.of(path))

    def load_filtered(self, path: Path, keeps: Callable[[str, tuple[int, ...]], object]) -> InferenceSession:
        """Loads the weights whose name and shape `keeps` accepts. Outputs that need any other fail, and name it."""
        return self._session(make_loader(self.options, self._providers).load_filtered(path, keeps), Origin())

    def _session(self, engine: _native.Engine, origin: Origin) -> InferenceSession:
        session = InferenceSession.__new__(InferenceSession)
        session._sess_options, session._origin = self.options._snapshot(), origin
        session._adopt(engine)
        return session

    commit_from_file = load
    commit_from_memory = load
