"""What an engine tells of its model and of itself."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np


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


@dataclass(frozen=True)
class IoTensor:
    """An input or output that is a plain tensor."""

    name: str
    direction: Literal["input", "output"]
    dtype: np.dtype[Any] | None
    shape: tuple[int, ...] | None
    """A dynamic size is -1. None if not even the rank is known."""


@dataclass(frozen=True)
class NodePlacement:
    """Where a node of the optimized graph runs."""

    node: str
    op_type: str
    device: str


@dataclass(frozen=True)
class MemoryUsage:
    """The memory of activations, in bytes. Weights, inputs and outputs are not counted."""

    in_use: int
    """By runs in progress."""
    reserved: int
    """That, and what the pool keeps for later runs."""
    peak: int
    allocations: int
    plans: int = field(default=0, compare=False)
    """About what the contexts' plans take. It is no part of the figures above, nor of the memory limit."""


@dataclass(frozen=True)
class ProfileEvent:
    """One call of a kernel. Times are in seconds, and `start` counts from when the engine was made."""

    node: str
    op_type: str
    """Nodes that were fused have the name of the first, and all their types, as in "Conv+Relu"."""
    kernel: str
    device: str
    run: int
    thread: int
    start: float
    duration: float
    flops: float
    bytes: float
    tasks: int = 1
    """The pieces into which it was cut for the threads."""


@dataclass(frozen=True)
class NodeTime:
    """The events of one node, added up."""

    node: str
    op_type: str
    calls: int
    duration: float
