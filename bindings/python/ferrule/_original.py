"""ONNX Runtime's own tools, such as its quantizer, while Ferrule stands in for it.

They keep working with the original, so that they write the files that they always do. To them alone, `import
onnxruntime` gives that package, which is loaded under another name.
"""

import builtins
import importlib.util
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

NAME = "onnxruntime"
_ALIAS = "_onnxruntime_original"
_TOOLS = ("quantization", "tools", "transformers")


def _import_original(
    name: str,
    global_names: Mapping[str, object] | None = None,
    local_names: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    package, dot, rest = name.partition(".")
    if level == 0 and package == NAME and rest.partition(".")[0] not in _TOOLS:
        name = _ALIAS + dot + rest
    return builtins.__import__(name, global_names, local_names, fromlist, level)


class _ToolLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_original}
        super().exec_module(module)


class ToolFinder:
    """It goes by where a module lies, since the tools also import each other from their own folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == _ALIAS:
            start = str(self._folder / "__init__.py")
            return importlib.util.spec_from_file_location(name, start, loader=_ToolLoader(name, start))
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        file = Path(spec.loader.path)
        if not name.startswith(_ALIAS) and not any(file.is_relative_to(self._folder / tool) for tool in _TOOLS):
            return None
        spec.loader = _ToolLoader(name, str(file))
        return spec
