"""Where a session's model came from, so that it can be loaded again, here or in another process."""

import os
from dataclasses import dataclass

from ferrule import _native
from ferrule._builder import Builder
from ferrule._errors import Error, FileError, UnsupportedError
from ferrule._loading import Model
from ferrule._options import SessionOptions


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Origin:
    path: str | None = None
    data: bytes | None = None
    absolute_path: str = ""
    stamp: tuple[int, ...] = ()

    @staticmethod
    def of(model: Model | _native.Engine) -> "Origin":
        if isinstance(model, str | os.PathLike):
            path = os.fspath(model)
            return Origin(path=path, absolute_path=os.path.abspath(path), stamp=_stamp(path))
        return Origin(data=bytes(model) if isinstance(model, bytes | bytearray | memoryview) else None)

    def model(self) -> str | bytes:
        """What to load, to get the same model again."""
        if self.data is not None:
            return self.data
        if self.path is None:
            raise UnsupportedError("only a session that was loaded whole, from a path or from bytes, can be made again")
        if _stamp(self.absolute_path) != self.stamp:
            raise FileError(f"{self.path} has changed since the session was loaded from it")
        return self.absolute_path

    def self_contained(self, options: SessionOptions) -> bytes:
        """The model, for a machine that has none of its files."""
        model = self.model()
        if isinstance(model, bytes):
            return model
        with open(model, "rb") as file:
            data = file.read()
        try:
            _native.Network.from_bytes(data, options._operators())
        except Error:  # It has external data, which an engine file takes in.
            return Builder().build(_native.Network.from_file(model, options._operators()))
        return data
