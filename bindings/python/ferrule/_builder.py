"""Writing and loading engine files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._loading import Path, make_loader
from ferrule._logger import Logger
from ferrule._options import (
    GraphOptimizationLevel,
    MatmulPrecision,
    SessionOptions,
    optimization_number,
    restore_over_defaults,
)
from ferrule._providers import devices_of


@dataclass(kw_only=True, slots=True)
class BuilderConfig:
    """The settings that an engine file keeps. SessionOptions explains them."""

    optimization: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    mixed_precision: bool = False
    workspace_limit: int | None = None
    progress: Callable[[float], object] | None = None
    """Called with the share of the work that is done. If it raises, the build stops."""
    weights: Literal["f16", "int8", "int4"] | None = None
    """Compresses the float32 weights of GEMMs and embeddings, which changes the results."""
    matmul_precision: MatmulPrecision | None = None
    """With None, a network that was read from an engine file keeps that file's setting."""
    providers: Sequence[str] = ()
    """The devices to build for. On a GPU, the algorithms that could serve each layer are timed."""
    samples: Sequence[dict[str, NDArray[Any]]] = ()
    """Inputs of the shapes to time those for. Without any, the shapes are the model's own, if it fixes them."""

    __setstate__ = restore_over_defaults

    def _devices(self) -> list[str]:
        return devices_of(self.providers)

    def _weights(self) -> int:
        choices = [None, "f16", "int8", "int4"]
        if self.weights not in choices:
            raise InvalidArgumentError(f"weights is {self.weights!r}, but must be one of {choices}")
        return choices.index(self.weights)

    def _optimization(self) -> int:
        return optimization_number(self.optimization)


class Builder:
    """Compiles networks into engine files, which load quickly here and still load on any other machine."""

    def __init__(self, logger: Logger | None = None) -> None:
        self._logger = logger or Logger()

    def build(self, network: _native.Network, config: BuilderConfig | None = None) -> bytes:
        """Compiles a network, and returns the bytes of its engine file."""
        return _native.build(network, config or BuilderConfig(), self._logger)

    def build_to_file(self, network: _native.Network, path: Path, config: BuilderConfig | None = None) -> None:
        """Holds no more than one copy of the weights. If it fails, the file that was there stays whole."""
        _native.build_to_file(network, path, config or BuilderConfig(), self._logger)


class Runtime:
    """Turns what a Builder made into Engines. Settings that the options leave at their defaults are the file's own."""

    def __init__(self, options: SessionOptions | None = None, providers: Sequence[str] = ()) -> None:
        self._loader = make_loader(options or SessionOptions(), providers)

    def deserialize(self, data: bytes | bytearray | memoryview) -> _native.Engine:
        """Nothing depends on `data` afterwards."""
        return self._loader.load_bytes(bytes(data))

    def load(self, path: Path) -> _native.Engine:
        """The file is mapped, unless the options say not. So replace it by renaming another, never by rewriting it."""
        return self._loader.load_file(path)
