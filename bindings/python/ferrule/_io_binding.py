"""Inputs and outputs that are set once, for many runs."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import DTypeLike, NDArray

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._ort_value import OrtValue, memory_at
from ferrule._providers import device_named
from ferrule._tensor import Tensor


class _Session(Protocol):
    @property
    def engine(self) -> _native.Engine: ...


class IOBinding:
    """Names the memory that `run_with_iobinding` reads and writes. It serves one run at a time."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        # It only checks what is bound, so that a mistake shows at once.
        self._context = session.engine.create_context()
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | str] = {}  # Each run makes a new value on a device that is named.
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Each run reads what the array then holds."""
        self._context.set_input(name, arr_on_cpu)
        self._context.reset()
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
        memory = memory_at(device_named(device_type, device_id), buffer_ptr, element_type, shape)
        self.bind_cpu_input(name, OrtValue(memory))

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
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            _native.Stream.default(device)  # It says why, if there is no such device.
            self._bind_output(name, device)
        elif element_type is None or shape is None:
            raise InvalidArgumentError("an output that is bound to an address needs an element_type and a shape")
        else:
            self._bind_output(name, OrtValue(memory_at(device, buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has runs write an output into the value's memory."""
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, target: OrtValue | str) -> None:
        self._context.select_outputs([name])
        self._targets[name] = target
        self._results.pop(name, None)

    def clear_binding_inputs(self) -> None:
        """Forgets all inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets all outputs, and their results."""
        self._targets.clear()
        self._results.clear()

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order in which they were bound."""
        return [
            to if isinstance(to, OrtValue) else self._results.get(name, OrtValue(None))
            for name, to in self._targets.items()
        ]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Copies of the outputs, in the order in which they were bound."""
        return [value.numpy().copy() if value.is_tensor() else value._ferrule_content for value in self.get_outputs()]

    def synchronize_inputs(self) -> None:
        """Waits for all work, of any library, on the GPUs that hold inputs."""
        contents = [getattr(value, "_ferrule_content", value) for value in self._inputs.values()]
        for device in {content.device for content in contents if isinstance(content, Tensor)} - {"cpu"}:
            _native.eager.wait_for_device(device)

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for, since a run has ended when it returns."""

    def _run(self, session: _native.Session, run_options: _native.RunOptions | None) -> None:
        if not self._targets:
            raise InvalidArgumentError("no output is bound")
        places = {name: to if isinstance(to, str) else to._tensor() for name, to in self._targets.items()}
        results = session.run_bound(places, self._inputs, run_options)
        self._results = {name: OrtValue(result) for name, result in zip(places, results, strict=True)}
