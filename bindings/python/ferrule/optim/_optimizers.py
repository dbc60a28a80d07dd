"""The optimizers. A step is one pass over memory."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ferrule._autograd import as_list
from ferrule._errors import InvalidArgumentError
from ferrule._native import eager
from ferrule._tensor import Tensor
from ferrule.nn._module import load_state

_Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class _Group:
    """Parameters with their settings, of which "lr" may be changed."""

    def __init__(self, make: Callable[..., Any], settings: dict[str, Any]) -> None:
        self._settings = settings
        self._optimizer = make(*settings.values())

    def initial_lr(self) -> float:
        """The rate that it had when it was first given a schedule."""
        rate: float = self._settings.setdefault("initial_lr", self["lr"])
        return rate

    def __getitem__(self, key: str) -> Any:
        return self._optimizer.lr if key == "lr" else self._settings[key]

    def __setitem__(self, key: str, value: float) -> None:
        if key != "lr":
            raise InvalidArgumentError(f"only 'lr' can be changed, and not {key!r}")
        self._optimizer.lr = value


class Optimizer:
    """It takes tensors, or dicts that each have "params" and any settings of their own."""

    def __init__(self, params: _Parameters, make: Callable[..., Any], **defaults: Any) -> None:
        given = list(params)
        groups: list[Any] = given if given and isinstance(given[0], Mapping) else [{"params": given}]
        self.param_groups = []
        for group in groups:
            if unknown := set(group) - {"params", *defaults}:
                raise InvalidArgumentError(f"{type(self).__name__} has no setting {min(unknown)!r}")
            settings = {name: group.get(name, usual) for name, usual in defaults.items()}
            self.param_groups.append(_Group(make, {"params": as_list(group["params"])} | settings))
        addresses = [each.data_ptr() for group in self.param_groups for each in group["params"] if each.numel()]
        if len(set(addresses)) < len(addresses):
            warnings.warn("a parameter is in more than one group, and will take a step for each", stacklevel=3)

    def step(self) -> None:
        """Updates each parameter that has a gradient."""
        for group in self.param_groups:
            group._optimizer.step()

    def zero_grad(self) -> None:
        """Drops the gradients of all parameters."""
        for group in self.param_groups:
            group._optimizer.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """The learning rates, and the steps and averages of each parameter. They share the optimizer's memory."""
        return {
            f"group{number}/" * (number > 0) + name: state
            for number, group in enumerate(self.param_groups)
            for name, state in group._optimizer.state_dict()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave."""
        load_state(self.state_dict(), state)


class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params,
            eager.sgd,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )


class Adagrad(Optimizer):
    """Divides each element's step by the root of the sum of its squared gradients so far."""

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        super().__init__(
            params,
            eager.adagrad,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
        )


class Adam(Optimizer):
    """Steps along the running mean of the gradients, over the root of the running mean of their squares."""

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(
            params, eager.adam, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, decoupled_weight_decay=False
        )


class AdamW(Optimizer):
    """Adam whose weight decay shrinks the parameters directly, and is no part of the gradient."""

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(
            params, eager.adam, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, decoupled_weight_decay=True
        )
