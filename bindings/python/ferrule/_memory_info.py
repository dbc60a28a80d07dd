"""onnxruntime's description of where memory is."""

from dataclasses import dataclass
from enum import IntEnum


class OrtAllocatorType(IntEnum):
    """Whether memory comes from a pool."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    """Whether memory is a provider's own, or on the CPU for its inputs or outputs."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    """It only keeps what it was given, such as `OrtMemoryInfo("Cpu", allocator_type, 0, OrtMemType.DEFAULT)`."""

    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
