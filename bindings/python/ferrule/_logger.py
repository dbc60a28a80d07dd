"""Where messages go."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from ferrule._errors import InvalidArgumentError


class Severity(IntEnum):
    """Numbered as onnxruntime's `log_severity_level`."""

    VERBOSE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    FATAL = 4


_default_severity = Severity.WARNING


def default_severity() -> Severity:
    return _default_severity


def set_default_logger_severity(severity: int) -> None:
    """The least severe messages to print, for later sessions whose options do not say."""
    global _default_severity
    if severity not in range(len(Severity)):
        raise InvalidArgumentError(f"the severity is {severity}, but must be from 0 to 4")
    _default_severity = Severity(severity)


@dataclass
class Logger:
    """Passes messages of at least `threshold` to `sink`, or to standard error if there is none."""

    threshold: Severity = Severity.WARNING
    sink: Callable[[Severity, str], object] | None = None

    def log(self, severity: int, message: str) -> None:
        """Passes a message to the sink, or to standard error, unless it is below the threshold."""
        if severity < self.threshold:
            return
        if self.sink is None:
            print(f"ferrule: {Severity(severity).name.lower()}: {message}", file=sys.stderr)
        else:
            self.sink(Severity(severity), message)
