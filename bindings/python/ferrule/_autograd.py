"""Gradients, beside Tensor's own `backward` and `grad`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ferrule._native import eager
from ferrule._tensor import Tensor


def as_list(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def is_grad_enabled() -> bool:
    """Whether this thread records history."""
    return eager.is_grad_enabled()


def _recording(on: bool) -> Iterator[None]:
    was_on = eager.set_grad_enabled(on)
    try:
        yield
    finally:
        eager.set_grad_enabled(was_on)


@contextmanager
def no_grad() -> Iterator[None]:
    """A block, or a decorator, in which this thread records no history."""
    yield from _recording(False)


@contextmanager
def enable_grad() -> Iterator[None]:
    """A block, or a decorator, in which this thread records history even within `no_grad`."""
    yield from _recording(True)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor, ...]:
    """The gradient of the outputs' sum for each input. With `create_graph` they can be differentiated in their turn."""
    seeds = [] if grad_outputs is None else as_list(grad_outputs)
    return tuple(eager.grad(as_list(outputs), as_list(inputs), seeds, bool(retain_graph), create_graph, allow_unused))


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Tensor],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
) -> bool:
    """Compares the Jacobian with central differences, for float64 inputs. Raises where they first differ."""
    eager.gradcheck(lambda given: as_list(func(*given)), as_list(inputs), False, eps, atol, rtol)
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Tensor],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
) -> bool:
    """The same for the gradients of the gradients."""
    eager.gradcheck(lambda given: as_list(func(*given)), as_list(inputs), True, eps, atol, rtol)
    return True
