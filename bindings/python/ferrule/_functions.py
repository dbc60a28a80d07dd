"""Making tensors, and their operations as functions."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ferrule._dlpack import DLPACK_CUDA, array_from_dlpack
from ferrule._errors import InvalidArgumentError
from ferrule._native import eager
from ferrule._tensor import Operand, Tensor, sizes_of

__all__ = [
    "abs",
    "add",
    "amax",
    "amin",
    "arange",
    "argmax",
    "argmin",
    "call_operator",
    "cat",
    "chunk",
    "clamp",
    "clip",
    "concat",
    "cos",
    "div",
    "eq",
    "erf",
    "exp",
    "expand_dims",
    "flatten",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "full",
    "gather",
    "ge",
    "get_float32_matmul_precision",
    "get_num_threads",
    "gt",
    "index_select",
    "int32",
    "int64",
    "le",
    "log",
    "log_softmax",
    "logsumexp",
    "lt",
    "manual_seed",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mul",
    "ne",
    "neg",
    "ones",
    "ones_like",
    "permute",
    "pow",
    "prod",
    "rand",
    "randint",
    "randn",
    "randperm",
    "relu",
    "reshape",
    "set_float32_matmul_precision",
    "set_num_threads",
    "sigmoid",
    "sin",
    "softmax",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "sub",
    "sum",
    "tan",
    "tanh",
    "tensor",
    "transpose",
    "unbind",
    "unsqueeze",
    "where",
    "zeros",
    "zeros_like",
]

float32, float64, int32, int64 = np.float32, np.float64, np.int32, np.int64

abs = Tensor.abs
add = Tensor.add
amax = Tensor.amax
amin = Tensor.amin
argmax = Tensor.argmax
argmin = Tensor.argmin
chunk = Tensor.chunk
clamp = Tensor.clamp
clip = Tensor.clip
cos = Tensor.cos
div = Tensor.div
eq = Tensor.eq
erf = Tensor.erf
exp = Tensor.exp
expand_dims = Tensor.expand_dims
flatten = Tensor.flatten
gather = Tensor.gather
ge = Tensor.ge
gt = Tensor.gt
index_select = Tensor.index_select
le = Tensor.le
log = Tensor.log
log_softmax = Tensor.log_softmax
logsumexp = Tensor.logsumexp
lt = Tensor.lt
matmul = Tensor.matmul
max = Tensor.max
maximum = Tensor.maximum
mean = Tensor.mean
min = Tensor.min
minimum = Tensor.minimum
mul = Tensor.mul
ne = Tensor.ne
neg = Tensor.neg
permute = Tensor.permute
pow = Tensor.pow
prod = Tensor.prod
relu = Tensor.relu
reshape = Tensor.reshape
sigmoid = Tensor.sigmoid
sin = Tensor.sin
softmax = Tensor.softmax
split = Tensor.split
sqrt = Tensor.sqrt
square = Tensor.square
squeeze = Tensor.squeeze
sub = Tensor.sub
sum = Tensor.sum
tan = Tensor.tan
tanh = Tensor.tanh
transpose = Tensor.transpose
unbind = Tensor.unbind
unsqueeze = Tensor.unsqueeze


def tensor(
    data: ArrayLike, dtype: DTypeLike | None = None, *, device: str = "cpu", requires_grad: bool = False
) -> Tensor:
    """A copy of the data. An array keeps its type, and Python's floats become float32."""
    array = np.asarray(data, dtype)
    if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
        array = array.astype(np.float32)
    if array.dtype.kind in "OSUT":
        raise InvalidArgumentError(f"a tensor is made of numbers, and not of {array.dtype}")
    return eager.copy_of(array).to(device).requires_grad_(requires_grad)


def from_numpy(array: NDArray[Any]) -> Tensor:
    """Shares the memory of a writable, C-contiguous array, and copies any other."""
    return eager.from_numpy(array) if array.flags.carray and array.dtype.isnative else tensor(array)


def from_dlpack(source: Any) -> Tensor:
    """Shares the memory of another library's tensor. One on the GPU must be contiguous."""
    if source.__dlpack_device__()[0] == DLPACK_CUDA:
        return eager.from_cuda_dlpack(source)
    return from_numpy(array_from_dlpack(source))


def full(size: int | Sequence[int], fill_value: float, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """`options` are those of `tensor`, here and below."""
    return tensor(np.full(size, fill_value, dtype or (float32 if isinstance(fill_value, float) else None)), **options)


def zeros(*size: int | Sequence[int], **options: Any) -> Tensor:
    return full(sizes_of(size), 0.0, **options)


def ones(*size: int | Sequence[int], **options: Any) -> Tensor:
    return full(sizes_of(size), 1.0, **options)


def zeros_like(other: Tensor, **options: Any) -> Tensor:
    return zeros(other.shape, **{"dtype": other.dtype, "device": other.device} | options)


def ones_like(other: Tensor, **options: Any) -> Tensor:
    return ones(other.shape, **{"dtype": other.dtype, "device": other.device} | options)


def arange(*bounds: Any, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """Takes the end; or the start and the end; or those and the step."""
    values = np.arange(*bounds)
    return tensor(values, dtype or (float32 if values.dtype.kind == "f" else None), **options)


def manual_seed(seed: int) -> None:
    """Restarts the process's one sequence of random numbers. The seed is at first 0."""
    eager.manual_seed(seed % 2**64)


def rand(
    *size: int | Sequence[int], dtype: DTypeLike = float32, device: str = "cpu", requires_grad: bool = False
) -> Tensor:
    return eager.rand(sizes_of(size), dtype).to(device).requires_grad_(requires_grad)


def randn(
    *size: int | Sequence[int], dtype: DTypeLike = float32, device: str = "cpu", requires_grad: bool = False
) -> Tensor:
    return eager.randn(sizes_of(size), dtype).to(device).requires_grad_(requires_grad)


def randint(low: int, high: int, size: Sequence[int]) -> Tensor:
    return eager.randint(low, high, size)


def randperm(count: int) -> Tensor:
    return eager.randperm(count)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return eager.concat(tensors, dim)


concat = cat


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return eager.stack(tensors, dim)


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    return eager.where(condition, input, other)


def call_operator(
    op_type: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any] | None = None, num_outputs: int = 1
) -> list[Tensor]:
    """Any of ONNX's operators, in the form of the newest opset."""
    return eager.call_operator(op_type, inputs, dict(attributes or {}), num_outputs)


def set_num_threads(threads: int) -> None:
    """The threads that an operation may use. 0, as at first, means every CPU that the process may use."""
    eager.set_num_threads(threads)


def get_num_threads() -> int:
    return eager.get_num_threads()


def set_float32_matmul_precision(precision: Literal["highest", "high", "medium"]) -> None:
    """How far the GEMMs of operations and of their gradients may round their operands. Weights stay float32."""
    eager.set_matmul_precision(precision)


def get_float32_matmul_precision() -> str:
    """At first it is what the variable FERRULE_MATMUL_PRECISION says, or else "highest"."""
    return ("highest", "high", "medium")[eager.get_matmul_precision()]
