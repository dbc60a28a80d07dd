"""Clipping gradients."""

from collections.abc import Iterable

from ferrule._autograd import as_list
from ferrule._native import eager
from ferrule._tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scales all gradients by one factor, so that their joint Euclidean norm is at most that. Returns the old norm."""
    return eager.clip_grad_norm(as_list(parameters), max_norm)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Moves each element of each gradient into the range from `-clip_value` to `clip_value`."""
    eager.clip_grad_value(as_list(parameters), clip_value)
