"""The classes that onnxruntime defines in Python."""

from ferrule._io_binding import IOBinding
from ferrule._ort_value import OrtDevice, OrtValue
from ferrule._session import InferenceSession

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
