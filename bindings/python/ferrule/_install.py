"""Standing in for the package onnxruntime."""

import importlib.machinery
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import ferrule
from ferrule._original import NAME, ToolFinder

VERSION = "1.32.0"
"""The release whose interface is followed. Libraries compare it with the least that they need."""

_SUBMODULES = ("capi", "capi._pybind_state", "capi.onnxruntime_inference_collection", "capi.onnxruntime_pybind11_state")


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        texts = {"METADATA": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n", "top_level.txt": NAME}
        return texts.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(ferrule.__file__).parent / path


class _DistributionFinder(metadata.DistributionFinder):
    """For libraries that look for the installed package, and not for the module."""

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if context is None or context.name is None or context.name.lower() == NAME:
            yield _Distribution()


def _stand_in() -> ModuleType:
    original = importlib.machinery.PathFinder.find_spec(NAME)
    module = ModuleType(NAME, ferrule.__doc__)
    module.__spec__ = importlib.machinery.ModuleSpec(NAME, None, origin=ferrule.__file__, is_package=True)
    module.__path__ = list(original.submodule_search_locations or []) if original else []
    module.__spec__.submodule_search_locations = list(module.__path__)
    vars(module).update({name: getattr(ferrule, name) for name in ferrule.__all__})
    vars(module).update(__file__=ferrule.__file__, __version__=VERSION, get_version_string=lambda: VERSION)
    return module


def install() -> None:
    """Makes `import onnxruntime` give Ferrule in this process. Call it before anything has imported that."""
    if any(isinstance(finder, _DistributionFinder) for finder in sys.meta_path):
        return
    loaded = [name for name in sys.modules if name.partition(".")[0] == NAME]
    if loaded:
        warnings.warn(f"{NAME} has been imported already, and what imported it keeps using it", stacklevel=2)
    for name in loaded:
        del sys.modules[name]
    sys.modules[NAME] = _stand_in()
    for name in _SUBMODULES:
        sys.modules[f"{NAME}.{name}"] = importlib.import_module(f"ferrule.{name}")
    sys.meta_path.insert(0, _DistributionFinder())
    for folder in sys.modules[NAME].__path__:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), ToolFinder(Path(folder)))
