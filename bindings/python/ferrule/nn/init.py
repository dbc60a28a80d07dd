"""Ways to overwrite a weight before training. Each returns it."""

from ferrule._functions import rand, randn
from ferrule._native import eager
from ferrule._tensor import Tensor

__all__ = [
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Sets every element to `val`."""
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Sets every element to 0."""
    return constant_(tensor, 0)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draws each element evenly from between `a` and `b`."""
    eager.assign(tensor, rand(tensor.shape, dtype=tensor.dtype) * (b - a) + a)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draws each element from a normal distribution."""
    eager.assign(tensor, randn(tensor.shape, dtype=tensor.dtype) * std + mean)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Draws evenly, with the variance `2 * gain**2 / (fan_in + fan_out)`."""
    eager.xavier_uniform(tensor, gain)
    return tensor


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Draws from a normal distribution with the variance `2 * gain**2 / (fan_in + fan_out)`."""
    eager.xavier_normal(tensor, gain)
    return tensor


def kaiming_uniform_(tensor: Tensor, a: float = 0.0) -> Tensor:
    """`a` is the slope of the leaky ReLU that follows."""
    eager.kaiming_uniform(tensor, a)
    return tensor


def kaiming_normal_(tensor: Tensor, a: float = 0.0) -> Tensor:
    """Draws from a normal distribution that keeps the variance through a leaky ReLU of slope `a`."""
    eager.kaiming_normal(tensor, a)
    return tensor
