"""onnxruntime's wrapper of a value."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ferrule import _native
from ferrule._dlpack import DLPACK_CUDA, array_from_dlpack, capsule_of
from ferrule._errors import InvalidArgumentError, UnsupportedError
from ferrule._functions import from_dlpack, tensor
from ferrule._providers import device_named
from ferrule._tensor import Tensor


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From anything that NumPy takes for a type, or from ONNX's number for one."""
    return _native.dtype_of_code(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def memory_at(device: str, address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> NDArray[Any] | Tensor:
    """The caller's memory as an array, or on a GPU as a tensor."""
    dtype = dtype_of(element_type)
    if dtype.kind in "OSUT":
        raise InvalidArgumentError("strings cannot be bound by their address")
    if min(shape, default=0) < 0:
        raise InvalidArgumentError(f"the shape {list(shape)} has a negative size")
    if 0 in shape:
        return _sent_to(device, np.empty(shape, dtype))
    if not address:
        raise InvalidArgumentError("the address of a tensor that has elements cannot be null")
    if device != "cpu":
        on_gpu: Tensor = _native.eager.at_address(device, dtype, shape, address)
        return on_gpu
    memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _plain_array(array: ArrayLike) -> NDArray[Any]:
    """C-contiguous, aligned and in the machine's byte order. It is copied only if it is not all that."""
    given = np.asarray(array)
    return np.require(given, None if given.dtype.isnative else given.dtype.newbyteorder("="), ["C", "A"])


def _sent_to(device: str, array: NDArray[Any]) -> NDArray[Any] | Tensor:
    return array if device == "cpu" else tensor(array, array.dtype, device=device)


def _type_name(content: Any) -> str:
    if isinstance(content, list):
        return f"seq({_type_name(content[0]) if content else 'tensor(undefined)'})"
    if isinstance(content, dict):
        keys, values = (np.array(list(items)).dtype for items in (content, content.values()))
        values = np.dtype(np.float32) if values.kind == "f" else values
        return f"map({_native.describe_dtype(keys)[1]},tensor({_native.describe_dtype(values)[1]}))"
    return f"tensor({_native.describe_dtype(content.dtype)[1]})"


@dataclass(frozen=True)
class OrtDevice:
    """A device, as onnxruntime describes one."""

    _name: str
    _index: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        """The device of that name, which must be "cpu" or "cuda"."""
        return OrtDevice(device_named(ort_device_name, 0), device_id)

    def device_id(self) -> int:
        """The index that it was made with."""
        return self._index

    def device_type(self) -> int:
        """onnxruntime's number for it: 0 for the CPU, and 1 for a GPU."""
        return int(self._name != "cpu")


class OrtValue:
    """An array, a tensor on a GPU, a list, a dict or None, under onnxruntime's names. Any input may be one."""

    def __init__(self, content: Any) -> None:
        self._ferrule_content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the CPU it shares the memory of a C-contiguous array. Otherwise it is a copy."""
        return cls(_sent_to(device_named(device_type, device_id), _plain_array(numpy_obj)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> "OrtValue":
        """The same bytes, as elements of another type."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize or dtype.name.removeprefix("u").startswith(
            ("int2", "int4", "float4", "float6_")
        ):
            raise UnsupportedError(f"{data.dtype} cannot be viewed as {dtype}; make an array of that type instead")
        return cls.ortvalue_from_numpy(_plain_array(data).view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """A new tensor of zeros."""
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """A tensor that shares the memory of a contiguous one from another library."""
        if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] == DLPACK_CUDA:
            return cls(from_dlpack(data))
        return cls.ortvalue_from_numpy(array_from_dlpack(data))

    def _tensor(self) -> NDArray[Any] | Tensor:
        if not isinstance(self._ferrule_content, np.ndarray | Tensor):
            raise InvalidArgumentError("the OrtValue is not a tensor")
        return self._ferrule_content

    def numpy(self) -> NDArray[Any]:
        """The tensor's own memory, or a copy of what is on a GPU."""
        return np.asarray(self._tensor())

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements with as many others of the same type."""
        target, source = self._tensor(), _plain_array(data)
        if source.dtype != target.dtype or source.size != math.prod(target.shape):
            raise InvalidArgumentError(f"{source.dtype}{list(source.shape)} cannot fill {target.dtype}{self.shape()}")
        if isinstance(target, Tensor):
            target.copy_(tensor(source.reshape(target.shape), source.dtype, device=target.device))
            _native.Stream.default(target.device).synchronize()
        else:
            target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        """The sizes of the tensor's axes."""
        return list(self._tensor().shape)

    def data_type(self) -> str:
        """As in "tensor(float)"."""
        return _type_name(self._ferrule_content) if self.has_value() else "undefined"

    def element_type(self) -> int:
        """ONNX's number for it."""
        return _native.describe_dtype(self._tensor().dtype)[0]

    def data_ptr(self) -> int:
        """The address of the tensor's first element."""
        content = self._tensor()
        return content.data_ptr() if isinstance(content, Tensor) else content.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The bytes that the tensor's elements take."""
        return math.prod(self.shape()) * self._tensor().dtype.itemsize

    def device_name(self) -> str:
        """Whether it is on the "cpu" or on "cuda"."""
        return "cuda" if isinstance(self._ferrule_content, Tensor) else "cpu"

    def has_value(self) -> bool:
        """Whether it is anything but an empty optional."""
        return self._ferrule_content is not None

    def is_tensor(self) -> bool:
        """Whether it holds an array, on any device."""
        return isinstance(self._ferrule_content, np.ndarray | Tensor)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a list of arrays."""
        content = self._ferrule_content
        return isinstance(content, list) and not any(isinstance(item, dict) for item in content)

    def is_sparse_tensor(self) -> bool:
        """Always false, since Ferrule has no sparse values."""
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        content = self._tensor()
        return content.__dlpack__(**options) if isinstance(content, Tensor) else capsule_of(content, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()
