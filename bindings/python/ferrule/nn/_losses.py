"""Losses as modules."""

from dataclasses import KW_ONLY, dataclass

from ferrule._tensor import Tensor
from ferrule.nn import functional
from ferrule.nn._module import Module
from ferrule.nn.functional import Reduction


@dataclass(eq=False)
class MSELoss(Module):
    """The squared differences from a target: each of them, their sum or their mean."""

    reduction: Reduction = "mean"

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(x, target, self.reduction)


@dataclass(eq=False)
class CrossEntropyLoss(Module):
    """The cross-entropy of logits and targets, which are the numbers of classes or probabilities."""

    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: Reduction = "mean"

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(
            x, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


@dataclass(eq=False)
class L1Loss(Module):
    """The absolute differences from a target: each of them, their sum or their mean."""

    reduction: Reduction = "mean"

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return functional.l1_loss(x, target, self.reduction)


@dataclass(eq=False)
class HuberLoss(Module):
    """Half the squared difference up to `delta`, and linear beyond that."""

    reduction: Reduction = "mean"
    delta: float = 1.0

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return functional.huber_loss(x, target, self.reduction, self.delta)


@dataclass(eq=False)
class SmoothL1Loss(Module):
    """The Huber loss over `beta`."""

    reduction: Reduction = "mean"
    beta: float = 1.0

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return functional.smooth_l1_loss(x, target, self.reduction, self.beta)


@dataclass(eq=False)
class BCELoss(Module):
    """The binary cross-entropy of probabilities and targets."""

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: Reduction = "mean"

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return functional.binary_cross_entropy(x, target, self.weight, reduction=self.reduction)


@dataclass(eq=False)
class BCEWithLogitsLoss(Module):
    """The binary cross-entropy of logits and targets."""

    weight: Tensor | None = None
    _: KW_ONLY
    reduction: Reduction = "mean"
    pos_weight: Tensor | None = None

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            x, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )
