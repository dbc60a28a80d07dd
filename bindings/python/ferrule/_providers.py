"""Execution providers, which are onnxruntime's names for devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ferrule import _native
from ferrule._errors import InvalidArgumentError

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

_SUFFIX = "ExecutionProvider"


def device_of(provider: str) -> str:
    """The device that a provider stands for: "cpu" for "CPUExecutionProvider". A device's own name stays."""
    return provider.removesuffix(_SUFFIX).lower()


def provider_of(device: str) -> str:
    return device.upper() + _SUFFIX


def get_available_providers() -> list[str]:
    """The execution providers that can be used, the CPU last."""
    return [provider_of(device) for device in reversed(_native.available_devices())]


def get_all_providers() -> list[str]:
    """The execution providers that Ferrule has, whether or not this machine can use them."""
    return [provider_of(device) for device in ("cuda", "cpu")]


def get_device() -> str:
    """Whether there is a "GPU" to run on, or only the "CPU"."""
    return "GPU" if "cuda" in _native.available_devices() else "CPU"


def present_providers(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> list[str]:
    """Those that this machine has. The others are warned of."""
    asked = [providers] if isinstance(providers, str) else list(providers or ())
    if asked and options and len(options) != len(asked):
        raise InvalidArgumentError(f"there are {len(asked)} providers, but {len(options)} provider_options")
    present = []
    for name in dict.fromkeys(provider if isinstance(provider, str) else provider[0] for provider in asked):
        if device_of(name) == "cpu" or device_of(name) in _native.available_devices():
            present.append(name)
        else:
            warnings.warn(f"{name} is not available, and is passed over", stacklevel=3)
    return present
