"""Schedules of learning rates. Call `step` after the optimizer's, and outside a compiled step."""

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from ferrule._errors import InvalidArgumentError, UnsupportedError
from ferrule._native import eager
from ferrule.optim._optimizers import Optimizer

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


def _require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not value > 0:
            raise InvalidArgumentError(f"{name} is {value}, but must be above 0")


class _Schedule:
    optimizer: Optimizer

    def get_last_lr(self) -> list[float]:
        """The rate of each group."""
        return [group["lr"] for group in self.optimizer.param_groups]


class LRScheduler(_Schedule):
    """Sets each group's rate from the one that it first had, and `last_epoch`. A subclass defines `get_lr`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.base_lrs = [group.initial_lr() for group in optimizer.param_groups]
        self.last_epoch = 0
        self._apply()

    def get_lr(self) -> list[float]:
        """The rates at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr")

    def _apply(self) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def step(self) -> None:
        """Goes on to the next rates."""
        if eager.is_compiling():
            raise UnsupportedError("it steps a schedule, which is better done after each call")
        self.last_epoch += 1
        self._apply()

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands, as plain numbers."""
        return {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave, and the rates with it."""
        vars(self).update({name: state[name] for name in self.state_dict()})
        self._apply()


class LambdaLR(LRScheduler):
    """The first rate times a function of the number of steps. Each group may have its own."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]]
    ) -> None:
        count = len(optimizer.param_groups)
        self._factors = list(lr_lambda) if isinstance(lr_lambda, Sequence) else [lr_lambda] * count
        if len(self._factors) != count:
            raise InvalidArgumentError(f"there are {count} groups, but {len(self._factors)} functions")
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self._factors, strict=True)]


class StepLR(LambdaLR):
    """Multiplies by `gamma` after every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        _require_positive(step_size=step_size)
        super().__init__(optimizer, lambda epoch: gamma ** (epoch // step_size))


class MultiStepLR(LambdaLR):
    """Multiplies by `gamma` at each milestone."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        ordered = sorted(milestones)
        super().__init__(optimizer, lambda epoch: gamma ** bisect.bisect_right(ordered, epoch))


class ExponentialLR(LambdaLR):
    """Multiplies by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, lambda epoch: gamma**epoch)


class ConstantLR(LambdaLR):
    """The rate has a factor for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        super().__init__(optimizer, lambda epoch: factor if epoch < total_iters else 1)


class LinearLR(LambdaLR):
    """The rate's factor goes from one value to another in `total_iters` steps, as in a warm-up."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1, total_iters: int = 5
    ) -> None:
        _require_positive(total_iters=total_iters)
        super().__init__(
            optimizer, lambda epoch: start_factor + (end_factor - start_factor) * min(epoch / total_iters, 1)
        )


class CosineAnnealingLR(LRScheduler):
    """Half a cosine, down to `eta_min` in `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0) -> None:
        _require_positive(T_max=T_max)
        self._steps, self._least = T_max, eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        share = (1 + math.cos(math.pi * self.last_epoch / self._steps)) / 2
        return [self._least + (base - self._least) * share for base in self.base_lrs]


class SequentialLR(LRScheduler):
    """One schedule after another. Each begins at its milestone, from the first rates."""

    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise InvalidArgumentError(f"{len(schedulers)} schedules need one milestone less, not {len(milestones)}")
        self._schedulers, self._starts = list(schedulers), [0, *milestones]
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        index = bisect.bisect_right(self._starts, self.last_epoch) - 1
        current = self._schedulers[index]
        current.last_epoch, current.base_lrs = self.last_epoch - self._starts[index], self.base_lrs
        return current.get_lr()


class ReduceLROnPlateau(_Schedule):
    """Multiplies by `factor` once a metric has not improved, by the share `threshold`, for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        min_lr: float = 0,
    ) -> None:
        if mode not in ("min", "max") or not 0 < factor < 1:
            raise InvalidArgumentError("mode must be 'min' or 'max', and factor between 0 and 1")
        self.optimizer, self.factor, self.patience, self.threshold, self.min_lr = (
            optimizer,
            factor,
            patience,
            threshold,
            min_lr,
        )
        self._sign = 1 if mode == "min" else -1
        self.best, self.num_bad_epochs = self._sign * math.inf, 0

    def step(self, metrics: Any) -> None:
        """Takes the metric's latest value."""
        value = float(metrics)
        self.num_bad_epochs += 1
        if self._sign * value < self._sign * self.best * (1 - self._sign * self.threshold):
            self.best, self.num_bad_epochs = value, 0
        if self.num_bad_epochs > self.patience:
            self.num_bad_epochs = 0
            for group in self.optimizer.param_groups:
                group["lr"] = min(group["lr"], max(group["lr"] * self.factor, self.min_lr))

    def state_dict(self) -> dict[str, Any]:
        """The best value, and the steps since. The rates are in the optimizer's state."""
        return {"best": self.best, "num_bad_epochs": self.num_bad_epochs}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave."""
        self.best, self.num_bad_epochs = state["best"], state["num_bad_epochs"]
