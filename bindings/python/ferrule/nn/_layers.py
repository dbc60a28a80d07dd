"""Layers, with PyTorch's arguments, weights and ways of starting them."""

import math
from collections.abc import Sized
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from ferrule._errors import InvalidArgumentError
from ferrule._functions import int64, ones, rand, randn, zeros
from ferrule._tensor import Tensor
from ferrule.nn import functional
from ferrule.nn._losses import CrossEntropyLoss, MSELoss  # noqa: F401  Pickles of release 0.1 look for them here.
from ferrule.nn._module import Buffer, Module, Parameter
from ferrule.nn.functional import Sizes


def uniform_for(fan_in: int, *shape: int) -> Parameter:
    return Parameter((2 * rand(shape) - 1) / math.sqrt(max(fan_in, 1)))


def _bias_for(weight: Tensor, size: int, has_bias: bool) -> Parameter | None:
    return uniform_for(math.prod(weight.shape[1:]), size) if has_bias else None


def _filters(channels: int, other_channels: int, kernel_size: Sizes, groups: int, axes: int = 2) -> Parameter:
    if groups < 1 or channels % groups or other_channels % groups:
        raise InvalidArgumentError(f"{channels} and {other_channels} channels do not make {groups} groups")
    taps = kernel_size if isinstance(kernel_size, Sized) else (kernel_size,) * axes
    if len(taps) != axes:
        raise InvalidArgumentError(f"kernel_size is {kernel_size}, but needs a number for each of {axes} axes")
    return uniform_for(other_channels // groups * math.prod(taps), channels, other_channels // groups, *taps)


class Linear(Module):
    """Computes `x @ weight.T + bias` along the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform_for(in_features, out_features, in_features)
        self.bias = _bias_for(self.weight, out_features, bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class _Convolution(Module):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self.weight = _filters(out_channels, in_channels, kernel_size, groups, self._axes)
        self.bias = _bias_for(self.weight, out_channels, bias)
        self._window = stride, padding, dilation, groups


class Conv1d(_Convolution):
    """A convolution of signals that are [batch, channels, length]."""

    _axes = 1

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv1d(x, self.weight, self.bias, *self._window)


class Conv2d(_Convolution):
    """A convolution of images that are [batch, channels, height, width]."""

    _axes = 2

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight, self.bias, *self._window)


class ConvTranspose2d(Module):
    """A transposed convolution of images that are [batch, channels, height, width]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
    ) -> None:
        self.weight = _filters(in_channels, out_channels, kernel_size, groups)
        self.bias = _bias_for(self.weight, out_channels, bias)
        self._window = stride, padding, output_padding, groups, dilation

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv_transpose2d(x, self.weight, self.bias, *self._window)


class BatchNorm2d(Module):
    """Normalizes each channel: by the batch's statistics in training, and otherwise by their running averages."""

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        self.eps, self.momentum = eps, momentum
        self.weight, self.bias = Parameter(ones(num_features)), Parameter(zeros(num_features))
        self.running_mean, self.running_var = Buffer(zeros(num_features)), Buffer(ones(num_features))
        self.num_batches_tracked = Buffer(zeros((), dtype=int64))

    def forward(self, x: Tensor) -> Tensor:
        weights = self.running_mean, self.running_var, self.weight, self.bias
        result = functional.batch_norm(x, *weights, self.training, self.momentum, self.eps)
        if self.training:
            self.num_batches_tracked.copy_(self.num_batches_tracked + 1)
        return result


class LayerNorm(Module):
    """Normalizes over the last axes, which have `normalized_shape`, and then scales and shifts."""

    def __init__(self, normalized_shape: Sizes, eps: float = 1e-5) -> None:
        self.eps = eps
        self.weight, self.bias = Parameter(ones(normalized_shape)), Parameter(zeros(normalized_shape))

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class GroupNorm(Module):
    """Normalizes each group of the channels of each item, and then scales and shifts each channel."""

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise InvalidArgumentError(f"{num_channels} channels do not make {num_groups} groups")
        self.num_groups, self.eps = num_groups, eps
        self.weight = Parameter(ones(num_channels)) if affine else None
        self.bias = Parameter(zeros(num_channels)) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        return functional.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides by the root mean square over the last axes, which have `normalized_shape`, and then scales."""

    def __init__(self, normalized_shape: Sizes, eps: float | None = None, elementwise_affine: bool = True) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.weight = Parameter(ones(normalized_shape)) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class Embedding(Module):
    """Looks up a vector for each index. That of `padding_idx` starts as zeros, and is not trained."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.padding_idx = padding_idx
        self.weight = Parameter(randn(num_embeddings, embedding_dim))
        if padding_idx is not None:
            self.weight.detach()[padding_idx].zero_()

    def forward(self, indices: Tensor) -> Tensor:
        return functional.embedding(indices, self.weight, self.padding_idx)


@dataclass(eq=False)
class MaxPool2d(Module):
    """Takes the largest value of each window of an image. The stride is by default the window's size."""

    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    dilation: Sizes = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)


@dataclass(eq=False)
class AvgPool2d(Module):
    """Takes the mean of each window of an image. The stride is by default the window's size."""

    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


@dataclass(eq=False)
class Dropout(Module):
    """In training, zeroes each element with the probability `p`, and scales the others to keep the mean."""

    p: float = 0.5

    def forward(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.p, self.training)


@dataclass(eq=False)
class Flatten(Module):
    """Merges a range of axes into one, by default all but the batch."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.start_dim, self.end_dim)


class ReLU(Module):
    """Replaces negative elements by 0."""

    def forward(self, x: Tensor) -> Tensor:
        return x.relu()


class Sigmoid(Module):
    """Applies the logistic function to each element."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()


class Tanh(Module):
    """Applies the hyperbolic tangent to each element."""

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()


class Softplus(Module):
    """Computes `log(1 + exp(x))` for each element."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.softplus(x)


@dataclass(eq=False)
class ELU(Module):
    """Keeps positive elements, and makes the others `alpha * (exp(x) - 1)`."""

    alpha: float = 1.0

    def forward(self, x: Tensor) -> Tensor:
        return functional.elu(x, self.alpha)


@dataclass(eq=False)
class GELU(Module):
    """Multiplies each element by the normal distribution's CDF at it, or by an approximation of that."""

    approximate: Literal["none", "tanh"] = "none"

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x, self.approximate)


@dataclass(eq=False)
class Softmax(Module):
    """Turns scores into probabilities along an axis."""

    dim: int = -1

    def forward(self, x: Tensor) -> Tensor:
        return x.softmax(self.dim)


@dataclass(eq=False)
class LogSoftmax(Module):
    """Turns scores into the logarithms of probabilities along an axis."""

    dim: int = -1

    def forward(self, x: Tensor) -> Tensor:
        return x.log_softmax(self.dim)
