"""From a model in any form to an Engine."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._options import SessionOptions
from ferrule._providers import devices_of

Path: TypeAlias = str | os.PathLike[str]


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Model: TypeAlias = Path | bytes | bytearray | memoryview | Readable | _native.Network


def make_loader(
    options: SessionOptions, providers: Sequence[str] = (), cuda_options: Mapping[str, str] | None = None
) -> _native.Loader:
    for name in ("intra_op_num_threads", "inter_op_num_threads"):
        if (count := getattr(options, name)) < -1:
            raise InvalidArgumentError(f"{name} is {count}, but must be 0 or more, or -1")
    return _native.Loader(options, devices_of(providers), dict(cuda_options or {}))


def load(loader: _native.Loader, model: Model) -> _native.Engine:
    if isinstance(model, bytes | bytearray | memoryview):
        return loader.load_bytes(bytes(model))
    if isinstance(model, str | os.PathLike):
        return loader.load_file(model)
    if isinstance(model, _native.Network):
        return loader.load_network(model)
    if hasattr(model, "read"):
        return loader.load_stream(model)
    raise TypeError(f"expected the path or the bytes of a model, a stream or a Network, but got {type(model).__name__}")
