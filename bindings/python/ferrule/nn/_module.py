"""Modules, which find their weights among their attributes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, TypeVar

from ferrule._errors import InvalidArgumentError
from ferrule._functions import tensor
from ferrule._loading import Path
from ferrule._native import eager
from ferrule._tensor import Tensor

_Self = TypeVar("_Self", bound="Module")


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else tensor(value)


def load_state(targets: Mapping[str, Tensor], sources: Mapping[str, Any]) -> None:
    eager.load_state_dict(list(targets.items()), [(name, as_tensor(source)) for name, source in sources.items()])


class Parameter(Tensor):
    """A tensor that is trained, if it is an attribute of a Module."""

    __slots__ = ()

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        # Even a frozen one has required gradients once, so that an optimizer can hold it.
        super().__init__(data.detach().contiguous().requires_grad_().requires_grad_(requires_grad))


class Buffer(Tensor):
    """A tensor that is saved and moved with its Module, but is not trained."""

    __slots__ = ()

    def __init__(self, data: Tensor) -> None:
        super().__init__(data.detach().contiguous())


class ModuleWatch:
    """Notes the modules that are called within it, to tell later whether any has changed its mode or attributes."""

    active: ClassVar[ContextVar["ModuleWatch | None"]] = ContextVar("watch", default=None)

    def __init__(self) -> None:
        self._revisions: dict[int, tuple[Module, bool, int]] = {}
        self._attributes: list[tuple[Module, dict[str, Any]]] = []

    def __enter__(self) -> None:
        self._token = self.active.set(self)

    def __exit__(self, error: object, *details: object) -> None:
        """After an error the modules get their attributes back, since what was traced has not happened."""
        self.active.reset(self._token)
        for module, attributes in self._attributes if error else ():
            vars(module).clear()
            vars(module).update(attributes)
        self._attributes.clear()

    def note(self, module: "Module") -> None:
        if id(module) in self._revisions:
            return
        for each in module.modules():
            if id(each) not in self._revisions:
                self._revisions[id(each)] = each, _is_training(each), each._revision
                self._attributes.append((each, dict(vars(each))))

    def is_unchanged(self) -> bool:
        return all((_is_training(each), each._revision) == (was, at) for each, was, at in self._revisions.values())


def _is_training(module: "Module") -> bool:
    mode: bool = vars(module).get("training", True)
    return mode


class Module:
    """A function with weights. A subclass defines `forward`."""

    _revision = 0

    @property
    def training(self) -> bool:
        """Whether the module is in training mode."""
        if watch := ModuleWatch.active.get():
            watch.note(self)
        return _is_training(self)

    @training.setter
    def training(self, mode: bool) -> None:
        vars(self)["training"] = mode

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and (watch := ModuleWatch.active.get()):
            watch.note(self)
        super().__setattr__(name, value)
        if name != "training":
            self._revise()

    def _revise(self) -> None:
        vars(self)["_revision"] = self._revision + 1

    @staticmethod
    def from_onnx(path: Path, frozen: Iterable[str] = ()) -> "ImportedModule":
        """A model whose float initializers are parameters. Those that a pattern of `frozen` matches are frozen.

        Raises UnsupportedError, with a list of them all, if operators after the others have no gradient.
        """
        return ImportedModule(eager.from_onnx(path, [frozen] if isinstance(frozen, str) else list(frozen)))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Computes the module's result. Calling the module calls this."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if watch := ModuleWatch.active.get():
            watch.note(self)
        return self.forward(*args, **kwargs)

    def register_buffer(self, name: str, data: Tensor) -> None:
        """Keeps a tensor as an attribute that is saved and moved with the module, but is not trained."""
        setattr(self, name, Buffer(data))

    def _members(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """This module and all within it, each with its dotted name."""
        yield prefix, self
        for name, member in self._members():
            if isinstance(member, Module):
                yield from member.named_modules(f"{prefix}.{name}" if prefix else name)

    def modules(self) -> Iterator["Module"]:
        """This module and all within it."""
        return (module for _, module in self.named_modules())

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        for prefix, module in self.named_modules():
            for name, member in module._members():
                if isinstance(member, Parameter | Buffer):
                    yield f"{prefix}.{name}" if prefix else name, member

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """A weight that layers share comes once."""
        seen = set()
        for name, member in self._tensors():
            if isinstance(member, Parameter) and id(member) not in seen:
                seen.add(id(member))
                yield name, member

    def parameters(self) -> Iterator[Parameter]:
        """The parameters of this module and of all within it, each once."""
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and the buffers. They share the module's memory."""
        return {name: member.detach() for name, member in self._tensors()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """From tensors or arrays. It changes nothing unless all names and shapes agree."""
        load_state(self.state_dict(), state)

    def freeze(self: _Self, pattern: str, frozen: bool = True) -> _Self:
        """Makes the parameters whose names match, with * for any text, require no gradient."""
        for _, parameter in eager.matching(list(self.named_parameters()), pattern):
            parameter.requires_grad, parameter.grad = not frozen, None
        return self

    def zero_grad(self) -> None:
        """Drops the gradients of all parameters."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self: _Self, mode: bool = True) -> _Self:
        """Puts this module and all within it into training mode, or takes them out of it."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self: _Self) -> _Self:
        """Takes the module out of training mode, so that dropout stops and batch normalization uses its averages."""
        return self.train(False)

    def to(self: _Self, target: Any) -> _Self:
        """Moves the weights to a device, or converts the floats to a type. Make any optimizer afterwards."""
        for _, member in self._tensors():
            if isinstance(target, str) or member.dtype.kind not in "biu":
                moved = member.detach().to(target)
                if (moved.device, moved.dtype) != (member.device, member.dtype):
                    member._become(Parameter(moved, member.requires_grad) if isinstance(member, Parameter) else moved)
        for module in self.modules():
            module._revise()
        return self

    def double(self: _Self) -> _Self:
        """Converts the floating-point weights to float64."""
        return self.to(float)


class ModuleList(Module):
    """Modules that are named by their positions."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self._layers = list(modules)

    def _members(self) -> Iterable[tuple[str, Any]]:
        return [*super()._members(), *((str(position), layer) for position, layer in enumerate(self._layers))]

    def append(self, module: Module) -> None:
        """Adds a module at the end."""
        self._layers.append(module)
        self._revise()

    def __getitem__(self, position: int) -> Module:
        return self._layers[position]

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)


class Sequential(ModuleList):
    """Runs each layer on the result of the one before."""

    def __init__(self, *layers: Module) -> None:
        super().__init__(layers)

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x


class ImportedModule(Module):
    """What `Module.from_onnx` gives. It computes what the file does, in training too."""

    def __init__(self, imported: Any) -> None:
        self._imported = imported
        self._weights = {name: Parameter(data, data.requires_grad) for name, data in imported.named_parameters()}
        self._alphas: dict[str, float] = {}  # For each adapter, by the stem of its names.
        self.input_names: Sequence[str] = imported.input_names
        self.output_names: Sequence[str] = imported.output_names

    def _members(self) -> Iterable[tuple[str, Any]]:
        return self._weights.items()

    def _current(self) -> Any:
        self._imported.set_parameters(list(self._weights.values()))
        return self._imported

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """From the inputs, by position or by name: the output, or a tuple if there are several.

        A model that is fixed to a batch of 1 runs once for each item.
        """
        if sorted(kwargs) != sorted(self.input_names[len(args) :]):
            raise InvalidArgumentError(f"the model's inputs are {self.input_names}, and each must be given once")
        inputs = [*args, *(kwargs[name] for name in self.input_names[len(args) :])]
        outputs = self._current().run([as_tensor(value) for value in inputs])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def add_lora(self, pattern: str, rank: int, alpha: float | None = None) -> "ImportedModule":
        """Gives a low-rank adapter to each GEMM whose name, or whose weights' name, matches, with * for any text.

        Its change is scaled by `alpha / rank`, by default 1. The first call freezes all other parameters.
        """
        try:
            self._current().add_lora(pattern, rank, alpha)
        finally:  # They stay even if an operator after them has no gradient, and can then be frozen.
            added = self._imported.named_parameters()[len(self._weights) :]
            self._alphas |= {name.removesuffix(".lora_A"): rank if alpha is None else alpha for name, _ in added[::2]}
            self._weights |= {name: Parameter(data) for name, data in added}
        return self

    def _adapter_state(self) -> dict[str, Tensor]:
        if not self._alphas:
            raise InvalidArgumentError("the model has no adapter; call add_lora first")
        state = {
            name: self._weights[name].detach() for stem in self._alphas for name in (f"{stem}.lora_A", f"{stem}.lora_B")
        }
        return state | {f"{stem}.alpha": tensor(alpha, float) for stem, alpha in self._alphas.items()}

    def save_lora(self, path: Path) -> None:
        """Writes the adapters alone, as safetensors."""
        eager.save_safetensors(list(self._adapter_state().items()), path)

    def load_lora(self, path: Path) -> None:
        """Reads them into a model that has been given the same calls of `add_lora`."""
        stored = dict(eager.load_safetensors(path))
        for stem, alpha in self._alphas.items():
            if (saved := stored.setdefault(f"{stem}.alpha", tensor(alpha, float)).item()) != alpha:
                raise InvalidArgumentError(f"the adapter of '{stem}' was saved with alpha={saved:g}, but has {alpha:g}")
        load_state(self._adapter_state(), stored)

    def save(self, path: Path, opset: int | None = None) -> None:
        """Writes the model with the present weights, and with the inputs, outputs and metadata that it had.

        Adapters are merged into float weights, and stay beside quantized ones.
        """
        self._current().save(path, opset)
