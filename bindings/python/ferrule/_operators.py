"""Operators that the user defines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import ArrayLike


class TensorType(NamedTuple):
    """A tensor without its elements."""

    dtype: Any
    shape: tuple[int, ...]


@dataclass(frozen=True)
class CustomOperator:
    """An operator on tensors. One with the name of a built-in operator replaces it.

    Both functions are given a list of the inputs, in which an omitted one is None, and a dict of the node's attributes.
    Both return a list with an item for each output, and may be called from several threads.
    """

    name: str
    shape_rule: Callable[[list[Any], dict[str, Any]], Sequence[tuple[Any, Sequence[int]]]]
    """On TensorTypes. Dynamic sizes are at first given as stand-ins, so types and ranks must not depend on sizes."""
    kernel: Callable[[list[Any], dict[str, Any]], Sequence[ArrayLike]]
    """On NumPy arrays."""
    domain: str = ""
