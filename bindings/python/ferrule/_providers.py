"""Execution providers, which are onnxruntime's names for devices."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ferrule import _native
from ferrule._errors import InvalidArgumentError, UnsupportedError

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = dict[str, dict[str, str]]

_SUFFIX = "ExecutionProvider"
CUDA = "CUDA" + _SUFFIX


def device_of(provider: str) -> str:
    """The device that a provider stands for: "cpu" for "CPUExecutionProvider". A device's own name stays."""
    return provider.removesuffix(_SUFFIX).lower()


def devices_of(providers: Sequence[str]) -> list[str]:
    """One name may stand without a list."""
    return [device_of(name) for name in ([providers] if isinstance(providers, str) else providers)]


def provider_of(device: str) -> str:
    return device.partition(":")[0].upper() + _SUFFIX


def ordinal_of(device: str) -> int:
    """The number of a GPU: 1 for "cuda:1", and 0 for "cuda"."""
    return int(device.partition(":")[2] or 0)


def device_named(device_type: str, device_id: int) -> str:
    """The device that onnxruntime knows by these two. Only its GPUs differ by their numbers."""
    kind = device_type.lower()
    if kind not in ("cpu", "cuda", "gpu"):
        raise UnsupportedError(f"there is no device of the type {device_type!r}; there are 'cpu' and 'cuda'")
    return kind if kind == "cpu" else f"cuda:{device_id}".removesuffix(":0")


def get_available_providers() -> list[str]:
    """The execution providers that can be used, the CPU last."""
    return list(dict.fromkeys(provider_of(device) for device in reversed(_native.available_devices())))


def get_all_providers() -> list[str]:
    """The execution providers that Ferrule has, whether or not this machine can use them."""
    return [provider_of(device) for device in ("cuda", "cpu")]


def get_device() -> str:
    """Whether there is a "GPU" to run on, or only the "CPU"."""
    return "GPU" if CUDA in get_available_providers() else "CPU"


def present_providers(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> ProviderOptions:
    """Those that this machine has, each with its options as text. The others are warned of."""
    asked = [providers] if isinstance(providers, str) else list(providers or ())
    if asked and options and len(options) != len(asked):
        raise InvalidArgumentError(f"there are {len(asked)} providers, but {len(options)} provider_options")
    present: ProviderOptions = {}
    for index, provider in enumerate(asked):
        name, given = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if device_of(name) == "cpu" or provider_of(device_of(name)) in get_available_providers():
            present.setdefault(name, {key: str(value) for key, value in given.items()})
        else:
            warnings.warn(f"{name} is not available, and is passed over", stacklevel=3)
    return present


def cuda_options_among(providers: ProviderOptions) -> dict[str, str]:
    return next((options for name, options in providers.items() if device_of(name) == "cuda"), {})
