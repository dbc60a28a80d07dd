"""DLPack. On the CPU, NumPy does it all but for bfloat16."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ferrule._native import eager

# DLPack's numbers for a kind of device, and for which one.
DLPACK_CPU = (1, 0)
DLPACK_CUDA = 2


def array_from_dlpack(source: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError):
        bits: NDArray[Any] | None = eager.bfloat16_bits_of(source)
        if bits is None:
            raise
        return np.asarray(bits.view(ml_dtypes.bfloat16))


def capsule_of(array: NDArray[Any], **options: Any) -> Any:
    if array.dtype != ml_dtypes.bfloat16:
        return array.__dlpack__(**options)
    return eager.bfloat16_capsule_of((array.copy() if options.get("copy") else array).view(np.uint16))
