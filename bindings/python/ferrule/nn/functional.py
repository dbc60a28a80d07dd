"""What the layers compute, on weights that the caller gives. Names and meanings are PyTorch's."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from ferrule._errors import InvalidArgumentError
from ferrule._functions import call_operator, ones, tensor, where, zeros
from ferrule._native import eager
from ferrule._tensor import Tensor

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "huber_loss",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "rms_norm",
    "sigmoid",
    "smooth_l1_loss",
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


def _as_list(sizes: Sizes) -> list[int]:
    return list(sizes) if isinstance(sizes, Sequence) else [sizes]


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


def _padded_by_name(name: str, input: Tensor, weight: Tensor, stride: Sizes, dilation: Sizes) -> Tensor:
    if name not in ("same", "valid"):
        raise InvalidArgumentError(f"the padding is '{name}', but must be sizes, 'same' or 'valid'")
    if name == "valid":
        return input
    if set(_as_list(stride)) != {1}:
        raise InvalidArgumentError("the padding 'same' needs a stride of 1")
    reaches = (np.array(weight.shape[2:]) - 1) * _as_list(dilation)
    pads = np.concatenate([reaches // 2, reaches - reaches // 2])
    return call_operator("Pad", [input, tensor(pads, np.int64), None, tensor(np.arange(-len(reaches), 0), np.int64)])[0]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves [batch, channels, length] with a `weight` of [outputs, channels / groups, length]."""
    if isinstance(padding, str):
        input, padding = _padded_by_name(padding, input, weight, stride, dilation), 0
    if input.ndim == 2:
        return conv1d(input.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
    strides, pads, dilations = (_as_list(sizes) for sizes in (stride, padding, dilation))
    window = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
    return call_operator("Conv", [input, weight, bias], window)[0]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves [batch, channels, height, width] with a `weight` of [outputs, channels / groups, height, width]."""
    if isinstance(padding, str):
        input, padding = _padded_by_name(padding, input, weight, stride, dilation), 0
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


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalizes each group of the channels of each item, and then scales and shifts each channel."""
    scale = ones(input.shape[1], dtype=input.dtype, device=input.device) if weight is None else weight
    shift = zeros(input.shape[1], dtype=input.dtype, device=input.device) if bias is None else bias
    return call_operator(
        "GroupNormalization", [input, scale, shift], {"num_groups": num_groups, "epsilon": float(eps)}
    )[0]


def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divides by the root mean square over the last axes, and then scales. `eps` is by default that of the type."""
    shape = tuple(_as_list(normalized_shape))
    if input.shape[-len(shape) :] != shape:
        raise InvalidArgumentError(f"the input {input.shape} does not end in the normalized shape {shape}")
    scale = ones(shape, dtype=input.dtype, device=input.device) if weight is None else weight
    epsilon = np.finfo(np.result_type(input.dtype, np.float32)).eps if eps is None else eps
    return call_operator("RMSNormalization", [input, scale], {"axis": -len(shape), "epsilon": float(epsilon)})[0]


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


def _reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise InvalidArgumentError(f"the reduction is '{reduction}', but must be none, sum or mean")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _require_same_shape(input: Tensor, target: Tensor) -> None:
    # Broadcasting [n, 1] with [n] would give a loss that looks right and is not.
    if input.shape != target.shape:
        raise InvalidArgumentError(f"the prediction has the shape {input.shape}, but the target has {target.shape}")


def _weighted(losses: Tensor, weight: Tensor | None, target: Tensor, reduction: Reduction) -> Tensor:
    losses = losses if weight is None else losses * weight
    if losses.shape != target.shape:
        raise InvalidArgumentError(f"the weights do not broadcast to the target's shape, {target.shape}")
    return _reduced(losses, reduction)


def l1_loss(input: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """The absolute differences: each of them, their sum or their mean."""
    _require_same_shape(input, target)
    return _reduced((input - target).abs(), reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: Reduction = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond that."""
    if not delta > 0:
        raise InvalidArgumentError(f"delta is {delta}, but must be above 0")
    distance = l1_loss(input, target, "none")
    return _reduced(where(distance < delta, 0.5 * distance * distance, delta * (distance - 0.5 * delta)), reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, reduction: Reduction = "mean", beta: float = 1.0) -> Tensor:
    """The Huber loss over `beta`, which at 0 is the L1 loss."""
    return l1_loss(input, target, reduction) if beta == 0 else huber_loss(input, target, reduction, beta) / beta


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: Reduction = "mean"
) -> Tensor:
    """Of probabilities. A logarithm is taken as -100 at the least, so that the loss is finite."""
    _require_same_shape(input, target)

    def log(x: Tensor) -> Tensor:
        return where(x.eq(0), -100, where(x.eq(0), 1, x).log().clip(-100, None))

    losses = -(target * log(input) + (1 - target) * log(1 - input))
    return _weighted(losses, weight, target, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The same after a sigmoid, but accurate for large logits. `pos_weight` multiplies the loss of the positives."""
    _require_same_shape(input, target)
    positives = target if pos_weight is None else target * pos_weight
    losses = positives * softplus(-input) + (1 - target) * softplus(input)
    return _weighted(losses, weight, target, reduction)
