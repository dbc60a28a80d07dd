#!/usr/bin/env python3
"""Writes the first inputs of each fuzz target: make_seeds.py FOLDER

Most of the models are those that the Python tests run, with the inputs that they are given.
"""

import gzip
import hashlib
import io
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import ExifTags, Image

import ferrule
from fused_models import fused_models

ROOT = Path(__file__).resolve().parents[1]
LARGEST = 16 << 10
TESTS = """attention conformance contrib_ops contrib_sweep experimental_operators language_model_ops ml_ops
newest_operators operator_corners reading reported_faults session skip_padding sliding_windows upgrades"""


def save(folder: Path, data: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if len(data) <= LARGEST:
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def with_defaults(data: bytes, feed: dict[str, Any]) -> bytes:
    """The model with its inputs inside it, as initializers that could be overridden and so are not folded."""
    model = onnx.ModelProto.FromString(data)
    model.ir_version = max(model.ir_version, 4)
    given = feed.keys() - {tensor.name for tensor in model.graph.initializer}
    for info in model.graph.input:
        if info.name in given and isinstance(feed[info.name], np.ndarray):
            model.graph.initializer.append(numpy_helper.from_array(feed[info.name], info.name))
    return bytes(model.SerializeToString())


def save_model(folder: Path, model: bytes) -> None:
    save(folder / "onnx", model)
    with suppress(ferrule.Error):
        save(folder / "engine", ferrule.Builder().build(ferrule.Network.from_bytes(model)))


def save_models_of_tests(folder: Path) -> None:
    run = ferrule.InferenceSession.run

    def run_and_save(session: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        results = run(session, output_names, input_feed, run_options)
        data = session._origin.data
        if data and len(data) <= LARGEST and not data.startswith(b"\x89"):
            with suppress(TypeError, ValueError):  # ONNX has no tensor for some arrays.
                save_model(folder, with_defaults(data, input_feed))
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ferrule.InferenceSession, "run", run_and_save)
        pytest.main(["-q", *(str(ROOT / f"tests/python/test_{name}.py") for name in TESTS.split())])


def numpy_files() -> Iterator[bytes]:
    numbers = np.arange(6).reshape(2, 3)
    for array in [*(numbers.astype(name) for name in ("<f4", ">i2", "?", "<c8", ">U2", "S3")), numbers.T, numbers[:0]]:
        for write in (np.save, np.savez, np.savez_compressed):
            write(file := io.BytesIO(), array)
            yield file.getvalue()


def idx_files() -> Iterator[bytes]:
    for code, name in {0x08: "u1", 0x0B: ">i2", 0x0D: ">f4", 0x0E: ">f8"}.items():
        yield (data := struct.pack(">HBBII", 0, code, 2, 2, 3) + np.arange(6).astype(name).tobytes())
        yield gzip.compress(data, mtime=0)


def csv_files() -> Iterator[bytes]:
    for text in ("a,b\n1,2.5\n-3,4e2\n", 'Title\r\n\r\n"a";b\r\n1,5;"2"\r\n', "sep=|\n# note\ntrue|nan\n", "1 2\t3\n"):
        yield from (text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16"))


def pictures() -> Iterator[bytes]:
    picture = Image.radial_gradient("L").resize((19, 9))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    modes = {"png": "1 L LA P RGB RGBA I;16", "jpeg": "L RGB CMYK", "bmp": "1 P RGB RGBA", "ppm": "L RGB"}
    for form, names in modes.items():
        for mode, progressive in product(names.split(), (False, True)):
            picture.convert(mode).save(file := io.BytesIO(), form, exif=exif, progressive=progressive)
            yield file.getvalue()


def main() -> None:
    folder = Path(sys.argv[1])
    for name, files in {"npy": numpy_files(), "idx": idx_files(), "csv": csv_files(), "image": pictures()}.items():
        for data in files:
            save(folder / name, data)
    (folder / "safetensors").mkdir(exist_ok=True)
    tensors = {name: ferrule.tensor(np.ones((2, 1), name)) for name in ("float32", "int64", "bool")}
    ferrule.save_safetensors(tensors, folder / "safetensors/three_types")
    for model in fused_models():
        save_model(folder, model)
    save_models_of_tests(folder)


if __name__ == "__main__":
    main()
