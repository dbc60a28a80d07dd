"""What the layers compute, on weights that the caller gives. Names and meanings are PyTorch's."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from ferrule._errors import InvalidArgumentError
from ferrule._native import eager
from ferrule._tensor import Tensor

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "tanh",
]

Sizes: TypeAlias = int | Sequence[int]
Reduction: TypeAlias = Literal["none", "sum", "mean"]

relu = Tensor.relu
sigmoid = Tensor.sigmoid
tanh = Tensor.tanh
softmax = Tensor.softmax
log_softmax = Tensor.log_softmax


def softplus(input: Tensor) -> Tensor:
    """`log(1 + exp(x))` for each element."""
    return eager.softplus(input)


def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """Keeps positive elements, and makes the others `alpha * (exp(x) - 1)`."""
    return eager.elu(input, alpha)


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Keeps positive elements, and multiplies the others by the slope."""
    return eager.leaky_relu(input, negative_slope)


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """Multiplies each element by the normal distribution's CDF at it, or by an approximation of that."""
    if approximate not in ("none", "tanh"):
        raise InvalidArgumentError(f"approximate is {approximate!r}, but must be 'none' or 'tanh'")
    return eager.gelu(input, approximate == "tanh")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    return eager.linear(input, weight, bias)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves [batch, channels, height, width] with a `weight` of [outputs, channels / groups, height, width]."""
    return eager.conv2d(input, weight, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`. `weight` is [channels, outputs / groups, height, width]."""
    return eager.conv_transpose2d(input, weight, bias, stride, padding, output_padding, groups, dilation)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value of each window of an image. The stride is by default the window's size."""
    return eager.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of an image. The stride is by default the window's size."""
    return eager.avg_pool2d(input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel by the running statistics, or in training by the batch's, which update those."""
    return eager.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalizes over the last axes, which have `normalized_shape`, and then scales and shifts."""
    return eager.layer_norm(input, normalized_shape, weight, bias, eps)


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, zeroes each element with the probability `p`, and scales the others to keep the mean."""
    return eager.dropout(input, p, training)


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at the given indices. The row `padding_idx` gets no gradient."""
    return eager.embedding(input, weight, padding_idx)


def mse_loss(input: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """The squared differences: each of them, their sum or their mean."""
    return eager.mse_loss(input, target, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """`target` has the numbers of classes, or probabilities of the input's shape."""
    return eager.cross_entropy(input, target, weight, ignore_index, reduction)
