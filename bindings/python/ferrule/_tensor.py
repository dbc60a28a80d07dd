"""The tensor of eager operations, with PyTorch's names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ferrule import _native
from ferrule._dlpack import DLPACK_CPU, DLPACK_CUDA, capsule_of
from ferrule._errors import InvalidArgumentError
from ferrule._indexing import index
from ferrule._native import eager
from ferrule._providers import ordinal_of

Axes: TypeAlias = int | Sequence[int] | None
Operand: TypeAlias = "Tensor | float | NDArray[Any]"


def sizes_of(sizes: tuple[Any, ...]) -> Sequence[int]:
    """Sizes may be given one by one, or as one sequence."""
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


class Extremes(NamedTuple):
    """The largest or smallest values along an axis, and where they are."""

    values: "Tensor"
    indices: "Tensor"


@dataclass(frozen=True)
class RemovableHandle:
    """What `register_hook` returns. Calling `remove` takes the hook off."""

    remove: Callable[[], None]


class Tensor(_native.Tensor):
    """An array on a device, which records its history if it requires gradients. `ferrule.tensor` makes one."""

    __slots__ = ()
    __array_ufunc__ = None  # So that `array + tensor` is a Tensor.

    def backward(
        self, gradient: "Tensor | None" = None, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """Adds to `grad` of the tensors that this one was computed from."""
        eager.backward(self, gradient, bool(retain_graph), create_graph)

    def requires_grad_(self, requires_grad: bool = True) -> "Tensor":
        """Sets whether gradients are computed for this tensor, and returns it."""
        self.requires_grad = requires_grad
        return self

    def register_hook(self, hook: "Callable[[Tensor], Tensor | None]") -> RemovableHandle:
        """`hook` is shown each gradient of this tensor, and may return another."""
        return RemovableHandle(self._register_hook(hook))

    def detach(self) -> "Tensor":
        """The same memory, without its history."""
        return eager.detach(self)

    def clone(self) -> "Tensor":
        """A contiguous copy that owns its memory. Gradients flow through it."""
        return eager.clone(self)

    def contiguous(self) -> "Tensor":
        """This tensor if its elements lie in row-major order, and otherwise a copy in which they do."""
        return eager.contiguous(self)

    def to(self, *targets: Any, device: str | None = None, dtype: DTypeLike | None = None) -> "Tensor":
        """On the device of that name, or as that NumPy type, or both."""
        result = self
        for target in (*targets, device, dtype):
            if isinstance(target, str):
                result = result if target == result.device else eager.to(result, target)
            elif target is not None and target != result.dtype:
                result = eager.cast(result, target)
        return result

    def cpu(self) -> "Tensor":
        """This tensor if it is on the CPU, and otherwise a copy that is."""
        return self.to("cpu")

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.numel() != 1:
            raise InvalidArgumentError(f"a tensor of shape {self.shape} is not one number")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The elements as nested lists."""
        return self.numpy().tolist()

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one axis."""
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def show(self, label: str) -> None:
        """Prints the label, a number that identifies the memory, the shape and some of the values."""
        print(f"{label}: tensor {self.data_ptr():x} {self._text()}")

    def show_shape(self, label: str) -> None:
        """Prints what `show` does, without the values."""
        print(f"{label}: tensor {self.data_ptr():x} {self._text().partition(']')[0]}]")

    # Overwriting. None of it is recorded.

    def copy_(self, source: Operand) -> "Tensor":
        """Overwrites the elements, which records no history, and returns this tensor."""
        if self.requires_grad and eager.is_grad_enabled():
            raise InvalidArgumentError("a tensor that requires gradients can be overwritten only under no_grad()")
        eager.assign(self, source if isinstance(source, Tensor) else eager.copy_of(np.asarray(source)))
        return self

    fill_ = copy_

    def zero_(self) -> "Tensor":
        """Overwrites the elements with zeros, and returns this tensor."""
        return self.copy_(0)

    @property
    def data(self) -> "Tensor":
        """The same memory, without its history. Assigning to it overwrites the elements."""
        return self.detach()

    @data.setter
    def data(self, source: "Tensor") -> None:
        self.detach().copy_(source)

    def __setitem__(self, where: Any, source: Operand) -> None:
        if isinstance(source, Tensor) and source.requires_grad and eager.is_grad_enabled():
            raise InvalidArgumentError("an assignment would lose the history; use cat, stack or where, or detach()")
        elements = self.numpy().copy()
        elements[where] = source
        self.copy_(elements)

    def _update(self, result: "Tensor") -> "Tensor":
        """`a += b` overwrites a parameter under no_grad(). Otherwise it is `a = a + b`."""
        return self.copy_(result) if self.requires_grad and self.is_leaf and not eager.is_grad_enabled() else result

    # Elementwise.

    def abs(self) -> "Tensor":
        """The absolute value of each element."""
        return eager.abs(self)

    def cos(self) -> "Tensor":
        """The cosine of each element."""
        return eager.cos(self)

    def erf(self) -> "Tensor":
        """The error function of each element."""
        return eager.erf(self)

    def exp(self) -> "Tensor":
        """The exponential of each element."""
        return eager.exp(self)

    def log(self) -> "Tensor":
        """The natural logarithm of each element."""
        return eager.log(self)

    def neg(self) -> "Tensor":
        """The negative of each element."""
        return eager.neg(self)

    def relu(self) -> "Tensor":
        """Each element, or 0 where that is negative."""
        return eager.relu(self)

    def sigmoid(self) -> "Tensor":
        """The logistic function of each element."""
        return eager.sigmoid(self)

    def sin(self) -> "Tensor":
        """The sine of each element."""
        return eager.sin(self)

    def sqrt(self) -> "Tensor":
        """The square root of each element."""
        return eager.sqrt(self)

    def square(self) -> "Tensor":
        """The square of each element."""
        return eager.square(self)

    def tan(self) -> "Tensor":
        """The tangent of each element."""
        return eager.tan(self)

    def tanh(self) -> "Tensor":
        """The hyperbolic tangent of each element."""
        return eager.tanh(self)

    def add(self, other: Operand) -> "Tensor":
        """`self + other` for each element. The operands are broadcast."""
        return eager.add(self, other)

    def sub(self, other: Operand) -> "Tensor":
        """`self - other` for each element. The operands are broadcast."""
        return eager.subtract(self, other)

    def mul(self, other: Operand) -> "Tensor":
        """`self * other` for each element. The operands are broadcast."""
        return eager.multiply(self, other)

    def div(self, other: Operand) -> "Tensor":
        """`self / other` for each element. The operands are broadcast."""
        return eager.divide(self, other)

    def pow(self, other: Operand) -> "Tensor":
        """`self ** other` for each element. The operands are broadcast."""
        return eager.pow(self, other)

    def maximum(self, other: Operand) -> "Tensor":
        """The larger of each pair of elements. The operands are broadcast."""
        return eager.maximum(self, other)

    def minimum(self, other: Operand) -> "Tensor":
        """The smaller of each pair of elements. The operands are broadcast."""
        return eager.minimum(self, other)

    def eq(self, other: Operand) -> "Tensor":
        """`self == other` for each element. The operands are broadcast."""
        return eager.eq(self, other)

    def ne(self, other: Operand) -> "Tensor":
        """`self != other` for each element. The operands are broadcast."""
        return eager.ne(self, other)

    def lt(self, other: Operand) -> "Tensor":
        """`self < other` for each element. The operands are broadcast."""
        return eager.lt(self, other)

    def le(self, other: Operand) -> "Tensor":
        """`self <= other` for each element. The operands are broadcast."""
        return eager.le(self, other)

    def gt(self, other: Operand) -> "Tensor":
        """`self > other` for each element. The operands are broadcast."""
        return eager.gt(self, other)

    def ge(self, other: Operand) -> "Tensor":
        """`self >= other` for each element. The operands are broadcast."""
        return eager.ge(self, other)

    def __add__(self, other: Operand) -> "Tensor":
        return eager.add(self, other)

    def __radd__(self, other: Operand) -> "Tensor":
        return eager.add(other, self)

    def __sub__(self, other: Operand) -> "Tensor":
        return eager.subtract(self, other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return eager.subtract(other, self)

    def __mul__(self, other: Operand) -> "Tensor":
        return eager.multiply(self, other)

    def __rmul__(self, other: Operand) -> "Tensor":
        return eager.multiply(other, self)

    def __truediv__(self, other: Operand) -> "Tensor":
        return eager.divide(self, other)

    def __rtruediv__(self, other: Operand) -> "Tensor":
        return eager.divide(other, self)

    def __rpow__(self, other: Operand) -> "Tensor":
        return eager.pow(other, self)

    def __iadd__(self, other: Operand) -> "Tensor":
        return self._update(self.add(other))

    def __isub__(self, other: Operand) -> "Tensor":
        return self._update(self.sub(other))

    def __imul__(self, other: Operand) -> "Tensor":
        return self._update(self.mul(other))

    def __itruediv__(self, other: Operand) -> "Tensor":
        return self._update(self.div(other))

    def clamp(self, min: float | None = None, max: float | None = None) -> "Tensor":
        """Each element, moved into the range. Either end may be left open."""
        return eager.clip(self, min, max)

    def masked_fill(self, mask: "Tensor", value: float) -> "Tensor":
        """A copy that has `value` wherever `mask` is true."""
        return eager.where(mask, value, self)

    def matmul(self, other: "Tensor") -> "Tensor":
        """The matrix product, as in NumPy. Axes before the last two are broadcast."""
        return eager.matmul(self, other)

    def __invert__(self) -> "Tensor":
        return eager.call_operator("Not", [self], {}, 1)[0]

    def __and__(self, other: "Tensor") -> "Tensor":
        return eager.call_operator("And", [self, other], {}, 1)[0]

    def __or__(self, other: "Tensor") -> "Tensor":
        return eager.call_operator("Or", [self, other], {}, 1)[0]

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.eq(other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else self.ne(other)

    __hash__ = object.__hash__
    clip = clamp
    __abs__ = abs
    __neg__ = neg
    __pow__ = pow
    __matmul__ = matmul
    __lt__ = lt
    __le__ = le
    __gt__ = gt
    __ge__ = ge

    # Along axes.

    def sum(self, dim: Axes = None, keepdim: bool = False) -> "Tensor":
        """The sum over the axes `dim`, or over all. With `keepdim` they stay, with a size of 1."""
        return eager.sum(self, dim, keepdim)

    def mean(self, dim: Axes = None, keepdim: bool = False) -> "Tensor":
        """The mean over the axes `dim`, or over all. With `keepdim` they stay, with a size of 1."""
        return eager.mean(self, dim, keepdim)

    def prod(self, dim: Axes = None, keepdim: bool = False) -> "Tensor":
        """The product over the axes `dim`, or over all. With `keepdim` they stay, with a size of 1."""
        return eager.prod(self, dim, keepdim)

    def logsumexp(self, dim: Axes = None, keepdim: bool = False) -> "Tensor":
        """The log of the sum of exponentials over the axes `dim`, or over all. `keepdim` is as for `sum`."""
        return eager.logsumexp(self, dim, keepdim)

    def amax(self, dim: Axes = None, keepdim: bool = False) -> "Tensor":
        """The largest value over the axes `dim`, or over all. With `keepdim` they stay, with a size of 1."""
        return eager.max(self, dim, keepdim)

    def amin(self, dim: Axes = None, keepdim: bool = False) -> "Tensor":
        """The smallest value over the axes `dim`, or over all. With `keepdim` they stay, with a size of 1."""
        return eager.min(self, dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> "Tensor":
        """The indices of the largest values along an axis, or without one the index among all elements."""
        return eager.argmax(self.flatten(), 0, False) if dim is None else eager.argmax(self, dim, keepdim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> "Tensor":
        """The indices of the smallest values along an axis, or without one the index among all elements."""
        return eager.argmin(self.flatten(), 0, False) if dim is None else eager.argmin(self, dim, keepdim)

    @overload
    def max(self) -> "Tensor": ...
    @overload
    def max(self, dim: int, keepdim: bool = False) -> Extremes: ...
    def max(self, dim: int | None = None, keepdim: bool = False) -> "Tensor | Extremes":
        """Of all elements, or along an axis the values and their indices."""
        return self.amax() if dim is None else self._picked(self.argmax(dim, True), dim, keepdim)

    @overload
    def min(self) -> "Tensor": ...
    @overload
    def min(self, dim: int, keepdim: bool = False) -> Extremes: ...
    def min(self, dim: int | None = None, keepdim: bool = False) -> "Tensor | Extremes":
        """Of all elements, or along an axis the values and their indices."""
        return self.amin() if dim is None else self._picked(self.argmin(dim, True), dim, keepdim)

    def _picked(self, indices: "Tensor", dim: int, keepdim: bool) -> Extremes:
        values = self.gather(dim, indices)
        return Extremes(values, indices) if keepdim else Extremes(values.squeeze(dim), indices.squeeze(dim))

    def softmax(self, dim: int = -1) -> "Tensor":
        """The exponentials, scaled so that they add up to 1 along an axis."""
        return eager.softmax(self, dim)

    def log_softmax(self, dim: int = -1) -> "Tensor":
        """The logarithm of `softmax`, which stays finite where that rounds to 0."""
        return eager.log_softmax(self, dim)

    # Rearranging.

    def reshape(self, *sizes: int | Sequence[int]) -> "Tensor":
        """The same elements in another shape. One size may be -1, and takes what is left."""
        return eager.reshape(self, sizes_of(sizes))

    def view(self, *sizes: int | Sequence[int]) -> "Tensor":
        """As `reshape`, but it raises where that would take a copy."""
        return eager.view(self, sizes_of(sizes))

    def expand(self, *sizes: int | Sequence[int]) -> "Tensor":
        """The tensor broadcast to a shape. A size of -1 keeps the present one."""
        return eager.expand(self, sizes_of(sizes))

    def permute(self, *sizes: int | Sequence[int]) -> "Tensor":
        """The tensor with its axes in the given order."""
        return eager.permute(self, sizes_of(sizes))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Tensor":
        """The tensor with a range of axes, both ends included, merged into one."""
        return eager.flatten(self, start_dim, end_dim)

    def unsqueeze(self, dim: int) -> "Tensor":
        """The tensor with a new axis of size 1 at that position."""
        return eager.expand_dims(self, dim)

    def squeeze(self, dim: Axes = None) -> "Tensor":
        """The tensor without those of the given axes, or of all, whose size is 1."""
        return eager.squeeze(self, dim)

    def transpose(self, dim0: int = -2, dim1: int = -1) -> "Tensor":
        """The tensor with two axes swapped."""
        return eager.transpose(self, dim0, dim1)

    @property
    def T(self) -> "Tensor":
        """The tensor with its axes in reverse order."""
        return self.permute(list(range(self.ndim))[::-1])

    def gather(self, dim: int, index: "Tensor") -> "Tensor":
        """Picks elements. `index` has this tensor's rank, and gives each element's position on the axis."""
        return eager.gather(self, dim, index)

    def index_select(self, dim: int, index: "Tensor") -> "Tensor":
        """Picks slices along an axis, which is replaced by the axes of `index`."""
        return eager.index_select(self, dim, index)

    def chunk(self, chunks: int, dim: int = 0) -> "list[Tensor]":
        """Cuts an axis into at most so many pieces of one size. The last may be smaller."""
        return eager.chunk(self, chunks, dim)

    def unbind(self, dim: int = 0) -> "list[Tensor]":
        """The slices along an axis, each without that axis."""
        return eager.unbind(self, dim)

    def split(self, sizes: int | Sequence[int], dim: int = 0) -> "list[Tensor]":
        """Cuts an axis into pieces of the given sizes, or of one size. The last of those may be smaller."""
        if isinstance(sizes, int | np.integer):
            if sizes < 1:
                raise InvalidArgumentError(f"a tensor cannot be cut into pieces of size {sizes}")
            whole, rest = divmod(self.shape[dim], int(sizes))
            sizes = [sizes] * whole + [rest] * (rest > 0)
        return eager.split(self, sizes, dim)

    expand_dims = unsqueeze

    def __getitem__(self, where: Any) -> "Tensor":
        return cast(Tensor, index(self, where))

    # Python's and NumPy's protocols.

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return iter(self.unbind())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, form: str) -> str:
        return format(self.item(), form) if self.ndim == 0 else repr(self)

    def __repr__(self) -> str:
        return self._text() + " requires_grad" * self.requires_grad

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if not self.device.startswith("cuda") or options.get("dl_device") == DLPACK_CPU:
            return capsule_of(self.numpy(), **options)
        stream = options.get("stream") or 1  # CUDA's legacy stream.
        return eager.to_cuda_dlpack(self.detach().clone() if options.get("copy") else self, stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CUDA, ordinal_of(self.device)) if self.device.startswith("cuda") else DLPACK_CPU

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), self.numpy(), self.device, self.requires_grad)

    # Last, since these hide the built-in names within the class.

    def double(self) -> "Tensor":
        """The tensor as float64."""
        return self.to(np.float64)

    def long(self) -> "Tensor":
        """The tensor as int64."""
        return self.to(np.int64)

    def float(self) -> "Tensor":
        """The tensor as float32."""
        return self.to(np.float32)


def _restored(kind: type[Tensor], elements: NDArray[Any], device: str, requires_grad: bool) -> Tensor:
    restored = kind.__new__(kind)
    Tensor.__init__(restored, eager.copy_of(elements).to(device))
    return restored.requires_grad_(requires_grad)


eager.set_tensor_class(Tensor)
