"""The settings of a session."""

from dataclasses import dataclass
from enum import IntEnum


class GraphOptimizationLevel(IntEnum):
    """How far a model is rewritten before it runs. The names and numbers are those of onnxruntime."""

    ORT_DISABLE_ALL = 0
    """The graph runs as it was written."""
    ORT_ENABLE_BASIC = 1
    """Constants are folded and the graph is simplified."""
    ORT_ENABLE_EXTENDED = 2
    """Also fuses neighbouring operators into single kernels."""
    ORT_ENABLE_ALL = 99
    """Also uses algorithms that round differently, such as Winograd convolution."""


@dataclass(kw_only=True, slots=True)
class SessionOptions:
    """Settings that an InferenceSession reads when it is made."""

    intra_op_num_threads: int = 0
    """The threads that one run may use, the caller's included. 0 means every CPU that the process may use."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = 2
    """The least severe messages to print: 0 verbose, 1 info, 2 warning, 3 error, 4 fatal. -1 also means 2."""
