"""Files that people give in the place of a model, through each way of loading one."""

import gzip
import io
import pickle
import tarfile
import zipfile

import onnx
import pytest
import safetensors.numpy

import ferrule
from small_models import assert_same, floats, load, returning

WEIGHT = floats(100, 100)
MODEL = returning(WEIGHT).SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 40000\n"
PAGE = b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return file.getvalue()


def tarred():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return file.getvalue()


MISTAKES = {
    "LFS pointer": (LFS_POINTER, "Git LFS pointer; fetch the file itself with 'git lfs pull'"),
    "page": (PAGE, "web page or other markup; download the model itself"),
    "page with a BOM": (b"\xef\xbb\xbf" + PAGE, "web page"),
    "page after blank lines": (b"\r\n" * 200 + b"  <HTML>", "web page"),
    "page in UTF-16": (b"\xff\xfe" + PAGE.decode().encode("utf-16-le"), "UTF-16 text"),
    "server's answer": (b"Entry not found\n", "text, which begins 'Entry not found'; name or download"),
    "configuration": (b'{"model_type": "bert"}', 'text, which begins \'{"model_type"'),
    "textual syntax": (b'<ir_version: 10, opset_import: ["": 21]>\ng () => () {}', "model written as text"),
    "empty": (b"", "it is empty; download or export it again"),
    "first bytes": (MODEL[:2], "download or copy it again"),
    "half": (MODEL[: len(MODEL) // 2], "download or copy it again"),
    "all but a byte": (MODEL[:-1], "download or copy it again"),
    "zeros": (bytes(5000), "download or copy it again"),
    "gzip": (gzip.compress(MODEL), "gzip; unpack it"),
    "tar": (tarred(), "tar archive; unpack it"),
    "PyTorch": (zipped(), "zip archive; unpack it, or if PyTorch or Keras wrote it, export the model to ONNX"),
    "pickle": (pickle.dumps({"weight": WEIGHT}), "Python pickle"),
    "safetensors": (safetensors.numpy.save({"weight": WEIGHT}), "safetensors file, which holds only weights; export"),
}
BY_PATH = [
    ferrule.InferenceSession,
    ferrule.SessionBuilder().load_mapped,
    ferrule.Network.from_file,
    ferrule.Module.from_onnx,
]


def messages(cli, path, loaders, kind):
    for loader in loaders:
        with pytest.raises(kind) as error:
            loader(path)
        yield str(error.value)
    for command in ("run", "inspect"):
        yield cli.error(command, path)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_message_says_what_the_file_is_and_what_to_do(cli, tmp_path, mistake):
    content, expected = MISTAKES[mistake]
    (tmp_path / "model.onnx").write_bytes(content)
    from_memory = [lambda _: ferrule.InferenceSession(content), lambda _: ferrule.InferenceSession(io.BytesIO(content))]
    for message in messages(cli, tmp_path / "model.onnx", BY_PATH + from_memory, ferrule.InvalidModelError):
        assert expected in message


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["config.json"], "it is a folder, and has no .onnx file"),
        (["b.onnx", "a.ONNX"], "it is a folder; name the .onnx file, such as '{}/a.ONNX'"),
        (["onnx/half.onnx", "onnx/model.onnx"], "such as '{}/onnx/model.onnx'"),
    ],
)
def test_a_folder_is_answered_with_a_model_in_it(cli, tmp_path, files, expected):
    (tmp_path / "onnx").mkdir()
    for name in files:
        (tmp_path / name).touch()
    for message in messages(cli, tmp_path, BY_PATH, ferrule.FileError):
        assert expected.format(tmp_path) in message


@pytest.mark.parametrize("producer", ["ORTModule", "TFL3 converter"])
def test_a_model_may_begin_like_another_format(producer):
    model = returning(WEIGHT)
    model.producer_name = producer
    for session in (load(model), ferrule.InferenceSession(io.BytesIO(model.SerializeToString()))):
        assert_same(session.run(None, {}), [WEIGHT])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "weights.bin': No such file or directory; download or copy it along with the model"),
        (bytes(20_000), "of 'weights.bin', which has only 20000; download or copy that file again"),
        (LFS_POINTER, "its data file 'weights.bin': it is a Git LFS pointer"),
    ],
    ids=["missing", "half", "LFS pointer"],
)
def test_external_data_that_did_not_arrive(cli, tmp_path, content, expected):
    onnx.save(returning(WEIGHT), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").unlink()
    if content is not None:
        (tmp_path / "weights.bin").write_bytes(content)
    for message in messages(cli, tmp_path / "model.onnx", BY_PATH, ferrule.Error):
        assert expected in message


def test_the_cache_of_hugging_face_links_both_files_into_a_store(cli, tmp_path):
    snapshot, blobs = tmp_path / "snapshots/main/onnx", tmp_path / "blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    onnx.save(returning(WEIGHT), snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    path = snapshot / "model.onnx"
    session = ferrule.InferenceSession(path)
    for each in (session, ferrule.SessionBuilder().load_mapped(path), pickle.loads(pickle.dumps(session))):
        assert_same(each.run(None, {}), [WEIGHT])
    assert_same(WEIGHT.dtype.type(cli.json("run", path)["weight"]), WEIGHT)


def test_a_pointer_in_the_place_of_data(cli, digits, tmp_path):
    (tmp_path / "seven.png").write_bytes(LFS_POINTER)
    assert "seven.png: it is a Git LFS pointer" in cli.error("run", digits / "model.onnx", "seven.png")
    with pytest.raises(ferrule.InvalidArgumentError, match="git lfs pull"):
        ferrule.load_safetensors(tmp_path / "seven.png")
