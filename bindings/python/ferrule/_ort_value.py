"""onnxruntime's wrapper of a value."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ferrule import _native
from ferrule._dlpack import array_from_dlpack, capsule_of
from ferrule._errors import InvalidArgumentError, UnsupportedError


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"an OrtValue is always on the CPU; for memory on {device_type!r}, use a DeviceBuffer")


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From anything that NumPy takes for a type, or from ONNX's number for one."""
    return _native.dtype_of_code(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> NDArray[Any]:
    """The caller's memory as an array."""
    dtype = dtype_of(element_type)
    if dtype.kind in "OSUT":
        raise InvalidArgumentError("strings cannot be bound by their address")
    if min(shape, default=0) < 0:
        raise InvalidArgumentError(f"the shape {list(shape)} has a negative size")
    if 0 in shape:
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgumentError("the address of a tensor that has elements cannot be null")
    memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _plain_array(array: ArrayLike) -> NDArray[Any]:
    """C-contiguous, aligned and in the machine's byte order. It is copied only if it is not all that."""
    given = np.asarray(array)
    return np.require(given, None if given.dtype.isnative else given.dtype.newbyteorder("="), ["C", "A"])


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
        """The device of that name, which must be "cpu"."""
        require_cpu(ort_device_name)
        return OrtDevice(ort_device_name, device_id)

    def device_id(self) -> int:
        """The index that it was made with."""
        return self._index

    def device_type(self) -> int:
        """Always 0, which is onnxruntime's number for the CPU."""
        return 0


class OrtValue:
    """An array, a list, a dict or None, under onnxruntime's names. It may be given wherever an input is taken."""

    def __init__(self, content: Any) -> None:
        self._ferrule_content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Shares the memory of a C-contiguous array, and copies any other."""
        require_cpu(device_type)
        return cls(_plain_array(numpy_obj))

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
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """A tensor that shares the memory of a contiguous one from another library."""
        return cls.ortvalue_from_numpy(array_from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """The tensor's own memory."""
        if not isinstance(self._ferrule_content, np.ndarray):
            raise InvalidArgumentError("the OrtValue is not a tensor")
        return self._ferrule_content

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements with as many others of the same type."""
        target, source = self.numpy(), _plain_array(data)
        if source.dtype != target.dtype or source.size != target.size:
            raise InvalidArgumentError(f"{source.dtype}{list(source.shape)} cannot fill {target.dtype}{self.shape()}")
        target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        """The sizes of the tensor's axes."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """As in "tensor(float)"."""
        return _type_name(self._ferrule_content) if self.has_value() else "undefined"

    def element_type(self) -> int:
        """ONNX's number for it."""
        return _native.describe_dtype(self.numpy().dtype)[0]

    def data_ptr(self) -> int:
        """The address of the tensor's first element."""
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The bytes that the tensor's elements take."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """Always "cpu", where every OrtValue is."""
        return "cpu"

    def has_value(self) -> bool:
        """Whether it is anything but an empty optional."""
        return self._ferrule_content is not None

    def is_tensor(self) -> bool:
        """Whether it holds an array."""
        return isinstance(self._ferrule_content, np.ndarray)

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
        return capsule_of(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()
