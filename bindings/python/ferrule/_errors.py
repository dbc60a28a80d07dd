"""The exceptions. Each is also the built-in exception that a caller would expect."""


class Error(Exception):
    """The base of all that Ferrule raises."""


class InvalidArgumentError(Error, ValueError):
    """The call, or the data given to it, is wrong."""


class InvalidModelError(Error, ValueError):
    """The model is damaged or breaks the ONNX specification."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but Ferrule cannot serve it."""


class FileError(Error, OSError):
    """A file cannot be opened, read or written."""


class OutOfMemoryError(Error, MemoryError):
    """The request needs more memory than there is."""


class CancelledError(Error, RuntimeError):
    """The run was terminated, or has passed its time limit."""


class OverloadedError(Error, RuntimeError):
    """A queue is full. The same call may succeed later."""
