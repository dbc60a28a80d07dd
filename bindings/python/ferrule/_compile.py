"""A step of training as one plan."""

import copy
import enum
import functools
import gc
import numbers
import threading
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ferrule._errors import UnsupportedError
from ferrule._logger import Logger, Severity, default_severity
from ferrule._native import eager
from ferrule._tensor import Tensor
from ferrule.nn._module import Module, ModuleWatch, as_tensor
from ferrule.optim import Optimizer

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MOST_FORMS = 64
# A change to any of these is impossible, or is noticed.
_PLAIN = (
    types.NoneType,
    numbers.Number,
    np.generic,
    np.dtype,
    str,
    bytes,
    range,
    slice,
    enum.Enum,
    type,
    types.FunctionType,
    types.MethodType,
    Module,
    Optimizer,
)


@dataclass(frozen=True)
class _Place:
    """Stands for a tensor."""

    index: int


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if is_dataclass(value) and not isinstance(value, type | Module | _Place):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    return None


def _map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(item, change) for key, item in value.items()}
    if (members := _fields_of(value)) is not None:
        changed = copy.copy(value)
        for name, member in _map_leaves(members, change).items():
            object.__setattr__(changed, name, member)
        return changed
    if not isinstance(value, tuple | list):
        return change(value)
    items = [_map_leaves(item, change) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _take_apart(value: Any) -> tuple[Any, list[Tensor]]:
    tensors: list[Tensor] = []

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | np.ndarray):
            return leaf
        tensors.append(as_tensor(leaf))
        return _Place(len(tensors) - 1)

    return _map_leaves(value, take), tensors


def _put_together(form: Any, tensors: list[Tensor]) -> Any:
    return _map_leaves(form, lambda leaf: tensors[leaf.index] if isinstance(leaf, _Place) else leaf)


def _key_of(form: Any) -> object:
    if isinstance(form, dict):
        return dict, *((key, _key_of(item)) for key, item in form.items())
    if (members := _fields_of(form)) is not None:
        return type(form), _key_of(members)
    if isinstance(form, tuple | list):
        return type(form), *map(_key_of, form)
    if not isinstance(form, (_Place, *_PLAIN)):
        raise UnsupportedError(f"an argument is a {type(form).__name__}, which could change unnoticed")
    return type(form), form


@dataclass
class _Form:
    """The step for one form of the arguments, and one state of the modules that it calls."""

    key: object
    watch: ModuleWatch = field(default_factory=ModuleWatch)
    native: Any = field(default_factory=eager.CompiledStep)
    result: Any = None


class _Step:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._forms: list[_Form] = []
        self._is_eager = False
        self._lock = threading.RLock()

    def _form_for(self, key: object) -> _Form:
        form = next((each for each in self._forms if each.key == key and each.watch.is_unchanged()), None)
        if form is None:
            self._forms = [form := _Form(key), *self._forms[: _MOST_FORMS - 1]]
        return form

    def _call(self, arguments: Any, tensors: list[Tensor]) -> Any:
        positional, named = _put_together(arguments, tensors)
        return self._function(*positional, **named)

    def _run_compiled(self, arguments: Any, tensors: list[Tensor]) -> Any:
        form = self._form_for((_key_of(arguments), *((each.shape, each.dtype) for each in tensors)))

        def trace(stand_ins: list[Tensor]) -> list[Tensor]:
            with form.watch:
                form.result, results = _take_apart(self._call(arguments, stand_ins))
            gc.collect()  # A tensor that is still alive afterwards counts as kept.
            return results

        results = form.native.run(trace, tensors)
        return _put_together(form.result, results)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        arguments, tensors = _take_apart((args, kwargs))
        if self._is_eager or eager.is_compiling():
            return self._call(arguments, tensors)
        try:
            with self._lock:
                return self._run_compiled(arguments, tensors)
        except UnsupportedError as error:
            reason = str(error)
        result = self._call(arguments, tensors)
        self._is_eager = True
        Logger(default_severity()).log(Severity.WARNING, f"a step is not compiled, and runs eagerly: {reason}")
        return result


def compile(step: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes one plan of a function: its forward pass, its `backward()` and its optimizer's `step()`.

    The function is traced once for each shape of its tensors and each value of its other arguments. Later calls do not
    run its Python code. It may not read the elements of what it computes. If it does, that call starts again eagerly,
    with a warning, and later ones stay eager.
    """
    runner = _Step(step)

    @functools.wraps(step, updated=())
    def compiled(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        result: _Result = runner.run(*args, **kwargs)
        return result

    return compiled
