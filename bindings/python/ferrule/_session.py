"""Loading and running a model."""

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._options import GraphOptimizationLevel, SessionOptions

_CPU_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it."""

    name: str
    type: str
    """As in "tensor(float)" or "seq(map(int64,tensor(float)))"."""
    shape: list[int | str | None]
    """For each axis its size, or the name of a dynamic size, or None."""


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """The execution providers that this build has."""
    return [_CPU_PROVIDER]


def _native_options(options: SessionOptions) -> tuple[int, int, int]:
    """The threads, the optimization level and the severity, as the engine numbers them."""
    threads = operator.index(options.intra_op_num_threads)
    if threads < 0:
        raise InvalidArgumentError(f"intra_op_num_threads is {threads}, but must be 0 or more")
    levels = list(GraphOptimizationLevel)
    if options.graph_optimization_level not in levels:
        raise InvalidArgumentError(f"{options.graph_optimization_level!r} is not a GraphOptimizationLevel")
    severity = operator.index(options.log_severity_level)
    if severity not in range(-1, 5):
        raise InvalidArgumentError(f"log_severity_level is {severity}, but must be from 0 to 4")
    if severity == -1:
        severity = SessionOptions().log_severity_level
    return threads, levels.index(options.graph_optimization_level), severity


class InferenceSession(_native.Session):
    """A compiled model. `run` may be called from many threads at once.

    session = ferrule.InferenceSession("model.onnx")
    (scores,) = session.run(None, {"image": pixels})
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
    ) -> None:
        """Compiles a model from its path or its bytes. Nothing depends on either afterwards.

        A provider that this build lacks is passed over with a warning.
        """
        if isinstance(path_or_bytes, bytearray | memoryview):
            path_or_bytes = bytes(path_or_bytes)
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"expected the path or the bytes of a model, but got {type(path_or_bytes).__name__}")
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name not in get_available_providers():
                warnings.warn(f"{name} is not available; the model runs on the CPU", stacklevel=2)
        super().__init__(path_or_bytes, *_native_options(sess_options or SessionOptions()))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return [NodeArg(*fields) for fields in self._inputs()]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` returns all of them."""
        return [NodeArg(*fields) for fields in self._outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Further inputs, for which the model holds a default."""
        return [NodeArg(*fields) for fields in self._initializers()]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return ModelMetadata(**self._metadata())

    def get_providers(self) -> list[str]:
        """The execution providers that the model runs on."""
        return [_CPU_PROVIDER]
