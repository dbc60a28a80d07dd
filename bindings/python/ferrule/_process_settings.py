"""onnxruntime's functions that concern the whole process."""

from ferrule import _native


def disable_telemetry_events() -> None:
    """Ferrule sends none in any case."""


def enable_telemetry_events() -> None:
    """Ferrule sends none even so."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """A tuning key of onnxruntime. Ferrule has one level of verbose messages."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Ferrule loads NVIDIA's libraries when a GPU is first asked for, so there is nothing to do in advance."""


def set_seed(seed: int) -> None:
    """Seeds the random operators that have no seed of their own, in the models that are loaded afterwards."""
    _native.eager.seed_operators(seed % 2**32)
