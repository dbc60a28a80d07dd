"""Tensors, checkpoints and models as files. Each file appears whole or not at all."""

from collections.abc import Mapping, Sequence
from typing import Any

from ferrule._errors import InvalidArgumentError
from ferrule._loading import Path
from ferrule._native import eager
from ferrule._tensor import Tensor
from ferrule.data import DataLoader
from ferrule.nn._module import ImportedModule, Module, as_tensor
from ferrule.optim import Optimizer


def save_json(tensor: Tensor, path: Path) -> None:
    """With its type, shape, values, `requires_grad`, gradient and device."""
    eager.save_json(tensor, path)


def load_json(path: Path, device: str | None = None) -> Tensor:
    """Onto `device`, or without one onto the device that it was saved from."""
    return eager.load_json(path, device)


def save_safetensors(tensors: Mapping[str, Any], path: Path) -> None:
    """Writes tensors or arrays by name. The file appears whole or not at all."""
    eager.save_safetensors([(name, as_tensor(value)) for name, value in tensors.items()], path)


def load_safetensors(path: Path) -> dict[str, Tensor]:
    """Reads the tensors of a safetensors file, by name."""
    return dict(eager.load_safetensors(path))


def _states(*parts: Module | Optimizer | DataLoader | None) -> list[list[tuple[str, Tensor]]]:
    return [[] if part is None else list(part.state_dict().items()) for part in parts]


def save_checkpoint(
    path: Path, module: Module, optimizer: Optimizer | None = None, loader: DataLoader | None = None
) -> None:
    """A safetensors file with their states, and with that of the random numbers."""
    eager.checkpoint(True, path, *_states(module, optimizer, loader))


def load_checkpoint(
    path: Path, module: Module, optimizer: Optimizer | None = None, loader: DataLoader | None = None
) -> None:
    """With an optimizer it also loads the random numbers, and training goes on as if it had never stopped."""
    eager.checkpoint(False, path, *_states(module, optimizer, loader))


def _flat(outputs: Any) -> list[Tensor]:
    if outputs is None or isinstance(outputs, Tensor):
        return [] if outputs is None else [outputs]
    if not isinstance(outputs, tuple | list):
        raise InvalidArgumentError(
            f"a module must return tensors, or tuples of them, and not a {type(outputs).__name__}"
        )
    return [tensor for output in outputs for tensor in _flat(output)]


def export(
    module: Module,
    example_input: Any,
    path: Path,
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    batch_axis: int | None = 0,
    opset: int | None = None,
    description: str = "",
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes a standard ONNX model of what the module computes outside training.

    `example_input` is a tensor, or a tuple of them. `batch_axis` of each may then have any size. The model is found by
    running the module on batches of several sizes, so what it does may depend on shapes but not on elements. An
    imported module keeps its own graph and interface.
    """
    if isinstance(module, ImportedModule):
        if input_names or output_names or batch_axis != 0 or description or metadata:
            raise InvalidArgumentError("an imported module keeps its own inputs, outputs and metadata")
        module.save(path, opset)
        return
    examples = [as_tensor(each) for each in (example_input if isinstance(example_input, tuple) else [example_input])]
    modes = [(each, each.training) for each in module.modules()]
    weights = list(module.eval().state_dict().items())
    settings = input_names, output_names, batch_axis, opset, description, dict(metadata or {})
    try:
        eager.export(lambda inputs: _flat(module(*inputs)), examples, weights, path, *settings)
    finally:
        for each, was_training in modes:
            each.training = was_training
