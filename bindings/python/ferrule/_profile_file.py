"""Profiles in the form that onnxruntime writes, which its tools read."""

import json
import os
import time
from typing import Any

from ferrule._errors import FileError
from ferrule._providers import provider_of
from ferrule._reports import ProfileEvent


def _entry(event: ProfileEvent) -> dict[str, Any]:
    return {
        "cat": "Node",
        "pid": os.getpid(),
        "tid": event.thread,
        "dur": round(event.duration * 1e6),
        "ts": round(event.start * 1e6),
        "ph": "X",
        "name": f"{event.node or event.op_type}_kernel_time",
        "args": {"op_name": event.op_type, "provider": provider_of(event.device), "kernel": event.kernel},
    }


def write_profile(events: list[ProfileEvent], prefix: str) -> str:
    """Returns the file's name, which is that of no earlier file."""
    stem = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"
    serial = 0
    while True:
        path = f"{stem}_{serial:03}.json"
        try:
            with open(path, "x", encoding="utf-8") as file:
                file.write("[\n" + ",\n".join(json.dumps(_entry(event)) for event in events) + "\n]\n")
        except FileExistsError:
            serial += 1
        except OSError as error:
            raise FileError(f"cannot write the profile {path}: {error.strerror}") from error
        else:
            return path
