"""Finding a model's files."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from ferrule._errors import FileError, InvalidModelError

_USUAL_GRAPHS = [
    f"{folder}{stem}.onnx" for stem in ("decoder_model_merged", "model", "decoder_model") for folder in ("", "onnx/")
]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    graph: Path
    folder: Path
    """Where a tokenizer and settings may be."""

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def json(self, name: str) -> Any:
        """Empty if there is no such file."""
        try:
            return json.loads((self.folder / name).read_bytes()) if self.has(name) else {}
        except ValueError as error:
            raise InvalidModelError(f"'{self.folder / name}' is not JSON: {error}") from error


def _graph_among(files: list[str], owner: str) -> str:
    graphs = sorted(file for file in files if re.fullmatch(r"(onnx/)?[^/.][^/]*\.(onnx|engine)", file))
    if choice := next((usual for usual in _USUAL_GRAPHS if usual in graphs), graphs[0] if len(graphs) == 1 else None):
        return choice
    if graphs:
        raise FileError(f"'{owner}' has several models, so give the path of one: {', '.join(graphs)}")
    raise FileError(f"'{owner}' has no ONNX file; `optimum-cli export onnx` can make one")


def _download(name: str) -> ModelFiles:
    try:
        graph = _graph_among(huggingface_hub.list_repo_files(name), name)
        wanted = [
            "*.json",
            "*.jinja",
            "*_Dense/*.safetensors",
            f"{graph}*",
            graph.replace("_model", "_with_past_model"),
        ]
        folder = huggingface_hub.snapshot_download(name, allow_patterns=wanted)
    except FileError:
        raise
    except Exception as error:  # Its errors have no common base.
        folder = huggingface_hub.try_to_load_from_cache(name, "config.json")
        if not isinstance(folder, str):
            reason = str(error).strip().partition("\n")[0]
            raise FileError(f"'{name}' is no file or folder, and Hugging Face did not give it: {reason}") from error
        folder = Path(folder).parent
    return _in_folder(name, Path(folder))


def _in_folder(name: str, folder: Path) -> ModelFiles:
    files = [path.relative_to(folder).as_posix() for pattern in ("*", "onnx/*") for path in folder.glob(pattern)]
    return ModelFiles(name, folder / _graph_among(files, name), folder)


def find_model(given: str) -> ModelFiles:
    path = Path(os.path.abspath(given))  # A link keeps its own name.
    if path.is_dir():
        return _in_folder(path.name, path)
    if path.exists():
        is_nested = path.parent.name == "onnx" and not (path.parent / "tokenizer.json").exists()
        return ModelFiles(path.stem, path, path.parent.parent if is_nested else path.parent)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", given) and path.suffix not in (".onnx", ".engine"):
        return _download(given)
    raise FileError(f"there is no file or folder '{given}', and a name on Hugging Face has the form owner/model")
