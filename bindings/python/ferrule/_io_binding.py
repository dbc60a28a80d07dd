"""Inputs and outputs that are set once, for many runs."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import DTypeLike, NDArray

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._ort_value import OrtValue, array_at, require_cpu


class _Session(Protocol):
    @property
    def engine(self) -> _native.Engine: ...


class IOBinding:
    """Names the memory that `run_with_iobinding` reads and writes. It serves one run at a time."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._context = session.engine.create_context()
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}  # Each run makes a new value where there is None.
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Each run reads what the array then holds."""
        self._context.set_input(name, arr_on_cpu)  # So that a mistake shows here.
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each run reads what the value then holds."""
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory at `buffer_ptr` must last as long as it is bound."""
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Has runs compute an output: into the memory at `buffer_ptr`, or without one into new memory."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgumentError("an output that is bound to an address needs an element_type and a shape")
        else:
            self._bind_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has runs write an output into the value's memory."""
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, target: OrtValue | None) -> None:
        self._context.select_outputs([name])
        self._targets[name] = target
        self._results.pop(name, None)

    def clear_binding_inputs(self) -> None:
        """Forgets all inputs."""
        self._inputs.clear()
        self._context.reset()

    def clear_binding_outputs(self) -> None:
        """Forgets all outputs, and their results."""
        self._targets.clear()
        self._results.clear()

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order in which they were bound."""
        return [target or self._results.get(name, OrtValue(None)) for name, target in self._targets.items()]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Copies of the outputs, in the order in which they were bound."""
        return [value.numpy().copy() if value.is_tensor() else value._ferrule_content for value in self.get_outputs()]

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for, since all that is bound is on the CPU."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run_options: _native.RunOptions | None) -> None:
        if not self._targets:
            raise InvalidArgumentError("no output is bound")
        context = self._context
        try:
            for name, value in self._inputs.items():
                context.set_input(name, value)
            for name, target in self._targets.items():
                if target is not None:
                    context.bind_output(name, target.numpy())
            context.select_outputs(list(self._targets))
            context.run(run_options)
            self._results = {name: OrtValue(context.output(name)) for name, to in self._targets.items() if to is None}
        finally:
            context.reset()
