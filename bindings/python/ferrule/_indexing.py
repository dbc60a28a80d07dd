"""`tensor[...]`, by NumPy's rules."""

import operator
import sys
from typing import Any

import numpy as np

from ferrule._errors import InvalidArgumentError
from ferrule._native import Tensor, eager


class _OutOfRangeError(InvalidArgumentError, IndexError):
    pass


def _is_array(item: Any) -> bool:
    return isinstance(item, Tensor | np.ndarray | list | bool)


def _select(x: Tensor, axis: int, position: int) -> Tensor:
    if not -x.shape[axis] <= position < x.shape[axis]:
        raise _OutOfRangeError(f"index {position} is out of range for an axis of size {x.shape[axis]}")
    return eager.select(x, axis, position)


def _slice(x: Tensor, axis: int, item: slice) -> Tensor:
    # Open ends stay open, so that an exported model can take other sizes.
    step = 1 if item.step is None else operator.index(item.step)
    first, beyond = (0, sys.maxsize) if step > 0 else (-1, -sys.maxsize)
    return eager.slice(
        x, axis, first if item.start is None else item.start, beyond if item.stop is None else item.stop, step
    )


def _by_positions(x: Tensor, items: tuple[Any, ...]) -> Tensor:
    """NumPy works out which elements are meant."""
    plain = tuple(item.numpy() if isinstance(item, Tensor) else item for item in items)
    positions = np.asarray(np.arange(x.numel()).reshape(x.shape)[plain])
    return eager.index_select(eager.flatten(x, 0, -1), 0, eager.copy_of(positions))


def index(x: Tensor, where: Any) -> Tensor:
    if isinstance(where, Tensor) and where.dtype.kind == "i":
        return eager.index_select(x, 0, where)
    items = where if isinstance(where, tuple) else (where,)
    if any(map(_is_array, items)):
        return _by_positions(x, items)
    unnamed = x.ndim - sum(item is not None and item is not ... for item in items)
    if unnamed < 0 or items.count(...) > 1:
        raise _OutOfRangeError(f"the index {where} does not fit a tensor of shape {x.shape}")
    axis = 0
    for item in items:
        if item is ...:
            axis += unnamed
        elif item is None:
            x, axis = eager.expand_dims(x, axis), axis + 1
        elif isinstance(item, slice):
            x, axis = x if item == slice(None) else _slice(x, axis, item), axis + 1
        else:
            x = _select(x, axis, operator.index(item))
    return x
