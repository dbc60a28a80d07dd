"""Saved tensors, checkpoints and data sets."""

import gzip
import json

import numpy as np
import pytest
import safetensors.numpy

import ferrule as fr
from conftest import ROOT
from ferrule import nn

FILES = ROOT / "tests/files"


@pytest.mark.parametrize(
    "values", [np.float32([[0.1, np.nan], [-np.inf, 1e-40]]), np.float64(1 / 3), np.zeros((0, 2), np.float32)]
)
def test_json_keeps_everything(values, tmp_path):
    x = fr.tensor(values, requires_grad=True)
    x.grad = fr.tensor(values * 2)
    fr.save_json(x, tmp_path / "x.json")
    assert json.loads((tmp_path / "x.json").read_text())["shape"] == list(values.shape)
    loaded = fr.load_json(tmp_path / "x.json")
    np.testing.assert_array_equal(loaded.numpy(), values, strict=True)
    np.testing.assert_array_equal(loaded.grad.numpy(), values * 2, strict=True)
    assert loaded.requires_grad


def test_json_from_a_device_that_is_absent_needs_another(tmp_path):
    fr.save_json(fr.tensor([2**62 + 1]), path := tmp_path / "x.json")
    path.write_text(path.read_text().replace('"cpu"', '"elsewhere"'))
    with pytest.raises(fr.UnsupportedError, match="give the device"):
        fr.load_json(path)
    assert fr.load_json(path, "cpu").tolist() == [2**62 + 1]
    path.write_text('{"values": 3}')
    with pytest.raises(fr.InvalidArgumentError, match="not a saved tensor"):
        fr.load_json(path)


def test_safetensors_go_both_ways(tmp_path):
    arrays = {
        "bytes": np.uint8([1, 2, 3]),
        "grün": np.float64(2),
        "flags": np.array([True]),
        "none": np.zeros((2, 0), np.float16),
    }
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    fr.save_safetensors(arrays, tmp_path / "ours")
    safetensors.numpy.save_file(arrays, tmp_path / "theirs")
    ours = {name: x.numpy() for name, x in fr.load_safetensors(tmp_path / "theirs").items()}
    for loaded in (ours, safetensors.numpy.load_file(tmp_path / "ours")):
        np.testing.assert_equal(loaded, arrays, strict=True)
    (tmp_path / "short").write_bytes((tmp_path / "ours").read_bytes()[:-1])
    with pytest.raises(fr.InvalidArgumentError, match="cut short"):
        fr.load_safetensors(tmp_path / "short")


class Run:
    def __init__(self, seed):
        fr.manual_seed(seed)
        self.model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(8, 2))
        self.optimizer = fr.optim.AdamW(self.model.parameters(), lr=0.1)
        data = np.sin(np.arange(90, dtype=np.float32)).reshape(10, 1, 3, 3), np.arange(10) % 2
        self.parts = self.model, self.optimizer, fr.data.DataLoader(data, 3, shuffle=True)

    def train(self, steps):
        while steps:
            for x, labels in self.parts[2]:
                self.optimizer.zero_grad()
                nn.functional.cross_entropy(self.model(x), labels).backward()
                self.optimizer.step()
                self.optimizer.param_groups[0]["lr"] *= 0.9
                if not (steps := steps - 1):
                    break
        return {name: x.numpy().copy() for name, x in self.model.state_dict().items()}


@pytest.mark.parametrize("steps", [0, 4, 6])
def test_a_resumed_run_is_bit_identical(steps, tmp_path):
    unbroken = Run(1).train(11)
    first = Run(1)
    first.train(steps)
    fr.save_checkpoint(tmp_path / "saved", *first.parts)
    assert {"0.weight", "1.running_var", "ferrule/optimizer/0.mean"} < set(
        safetensors.numpy.load_file(tmp_path / "saved")
    )
    second = Run(2)
    fr.load_checkpoint(tmp_path / "saved", *second.parts)
    np.testing.assert_equal(second.train(11 - steps), unbroken)


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    fr.save_checkpoint(tmp_path / "saved", nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3)))
    for last, message in [(nn.Linear(2, 4), r"'1.weight' is float\[4,2\]"), (nn.ReLU(), "unexpected: '1.bias'")]:
        model = nn.Sequential(nn.Linear(2, 2), last)
        before = model[0].weight.tolist()
        with pytest.raises(fr.InvalidArgumentError, match=message):
            fr.load_checkpoint(tmp_path / "saved", model)
        assert model[0].weight.tolist() == before


def test_files_of_format_1_still_load():
    run = Run(0)
    fr.load_checkpoint(FILES / "version-1.safetensors", *run.parts)
    assert run.optimizer.param_groups[0]["lr"] == pytest.approx(0.1 * 0.9**6)
    assert (run.model[1].num_batches_tracked.item(), run.optimizer.state_dict()["0.steps"].item()) == (6, 6)
    x = fr.load_json(FILES / "version-1.json")
    assert (x.tolist(), x.grad.tolist(), x.requires_grad) == ([[1.5, -2]], [[3, -4]], True)


PIXELS, LABELS = np.uint8([[[0, 51], [255, 102]], [[1, 2], [3, 4]], [[9, 9], [9, 9]]]), np.uint8([7, 0, 3])
ROWS = ["7,0,51,255,102", "0,1,2,3,4", "3,9,9,9,9"]


def assert_is_the_set(images, repeats=1):
    np.testing.assert_array_equal(
        images.pixels.numpy(), np.tile(PIXELS[:, None] / np.float32(255), (repeats, 1, 1, 1)), strict=True
    )
    assert images.labels.tolist() == LABELS.tolist() * repeats


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx(pack, tmp_path):
    for name, array in {"images": PIXELS, "labels": LABELS}.items():
        (tmp_path / name).write_bytes(
            pack(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())
        )
    assert_is_the_set(fr.data.read_idx(tmp_path / "images", tmp_path / "labels"))
    with pytest.raises(fr.InvalidArgumentError, match="expected images"):
        fr.data.read_idx(tmp_path / "labels", tmp_path / "images")
    (tmp_path / "images").write_bytes((tmp_path / "images").read_bytes()[:-9])
    with pytest.raises(fr.InvalidArgumentError, match="cut short"):
        fr.data.read_idx(tmp_path / "images", tmp_path / "labels")


@pytest.mark.parametrize("repeats", [1, 1500])
@pytest.mark.parametrize(
    "form",
    [
        lambda rows: "\n".join(rows).encode(),
        lambda rows: gzip.compress("\n".join(["label,1x1,1x2,2x1,2x2", *rows]).encode()),
        lambda rows: (
            "\r\n".join(["Digits,,,,", "Label,a,b,c,d", ",,,,", *rows, ""]).replace(",", ";").encode("utf-8-sig")
        ),
        lambda rows: "\n".join(row.replace(",", ",0\t") + ",0" for row in rows).encode("utf-16"),
        lambda rows: "\n".join(["a,b,c,d,label", *(f"{row[2:]},{row[0]}" for row in rows)]).encode(),
        lambda rows: "\n".join([",label,a,b,c,d", *(f"{i},{row}" for i, row in enumerate(rows))]).encode(),
    ],
    ids=["plain", "gzipped header", "spreadsheet", "decimal commas", "label last", "pandas"],
)
def test_csv_as_people_save_it(form, repeats, tmp_path):
    (tmp_path / "set.csv").write_bytes(form(ROWS * repeats))
    assert_is_the_set(fr.data.read_csv(tmp_path / "set.csv"), repeats)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("0,1,2,3,4\n7,0,51,255,102", "say which with has_header"),
        ("7;0;1,000;1;0", "save the table with commas between cells"),
        ("7,0,51,255,102,seven", "remove the columns and rows that hold no numbers"),
    ],
)
def test_a_doubtful_table_gets_a_remedy_that_the_caller_has(text, remedy, tmp_path):
    (tmp_path / "set.csv").write_text(text)
    with pytest.raises(fr.InvalidArgumentError, match=remedy):
        fr.data.read_csv(tmp_path / "set.csv")


@pytest.mark.parametrize("line", [2, 4400])
@pytest.mark.parametrize("row", ["1,2,3,4", "1,2,3,4,5,6", "1,2,x,4,5", "1.5,2,3,4,5", "1,2,300,4,5"])
def test_a_bad_row_is_reported_by_line(row, line, tmp_path):
    rows = ROWS * 1500
    rows[line - 1] = row
    (tmp_path / "set.csv").write_text("\n".join(rows))
    with pytest.raises(fr.InvalidArgumentError, match=rf"line {line}\b"):
        fr.data.read_csv(tmp_path / "set.csv")


def test_each_epoch_has_every_row_once_in_a_new_order():
    loader = fr.data.DataLoader([np.arange(50), -np.arange(50)], 16, shuffle=True)
    next(iter(loader))
    epochs = [[np.concatenate(column) for column in zip(*loader, strict=True)] for _ in range(2)]
    assert all(sorted(a) == list(range(50)) and (a == -b).all() for a, b in epochs)
    assert epochs[0][0].tolist() != epochs[1][0].tolist()
    assert (len(loader), [len(x) for (x,) in fr.data.DataLoader(np.arange(50), 16, drop_last=True)]) == (4, [16] * 3)


def test_every_member_of_a_gzip_file_is_read(tmp_path):
    text = "\n".join(ROWS * 200).encode()
    members = [gzip.compress(part) for part in (text[:333], b"", text[333:])]
    (tmp_path / "set.csv.gz").write_bytes(b"".join(members) + bytes(100))
    assert_is_the_set(fr.data.read_csv(tmp_path / "set.csv.gz"), 200)
    for damaged, message in [(members[2][:-9], "damaged or cut short"), (b"junk", "last 4 bytes are not gzip data")]:
        (tmp_path / "set.csv.gz").write_bytes(members[0] + damaged)
        with pytest.raises(fr.InvalidArgumentError, match=message):
            fr.data.read_csv(tmp_path / "set.csv.gz")


def test_a_gzip_file_that_expands_past_the_limit_is_refused(tmp_path):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"0,0,0,0,0\n" * 1_000_000) * 8)
    for read in (fr.data.read_csv, lambda path: fr.data.read_idx(path, path)):
        with pytest.raises(fr.InvalidArgumentError, match="expands to more than 67108864 bytes"):
            read(tmp_path / "bomb.gz")


@pytest.mark.parametrize("line", [2, 128, 129, 128 + 4096, 5000])
def test_an_empty_row_of_a_data_set_is_named_wherever_it_lies(line, tmp_path):
    rows = ["1,0,0,0,0"] * 6000
    rows[line - 1] = ",,,,"
    (tmp_path / "set.csv").write_text("\n".join(rows))
    with pytest.raises(fr.InvalidArgumentError, match=f"line {line}, column 1: the cell is empty"):
        fr.data.read_csv(tmp_path / "set.csv")
