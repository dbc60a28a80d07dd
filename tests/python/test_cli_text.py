"""Tables and lines of text, as people save them."""

import json

import numpy as np
import pytest

from small_models import parse, tensor_identity

SENTENCES = [
    "# 1 fan of this film",
    'She said "no" twice',
    '"Stop," he said',
    "Well, it works",
    '"Never closed',
    "1,000 came",
]


@pytest.fixture
def read(cli, save, tmp_path):
    """What an input receives from the contents of a file, and the warnings."""

    def read_contents(contents, *options, dtype=object, shape=("N",), name="x.csv"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        result = cli.run("run", save(tensor_identity(dtype, shape)), name, "--json", *options)
        return json.loads(result.stdout)["y"], result.stderr

    return read_contents


@pytest.mark.parametrize("name", ["x.csv", "x.tsv", "x.txt"])
def test_each_line_is_one_sentence(read, name):
    assert read("\r\n".join(SENTENCES), name=name) == (SENTENCES, "")
    assert read("\n".join(SENTENCES), name=name, shape=["N", 1]) == ([[line] for line in SENTENCES], "")
    for line in SENTENCES:
        assert read(line, name=name) == ([line], "")


def test_quotes_around_a_whole_line_are_those_of_csv_but_are_text_in_a_text_file(read):
    assert read('text\n"Yes, ""he"" did"\n""\n"two\nlines"', "--header", "yes") == (
        ['Yes, "he" did', "", "two\nlines"],
        "",
    )
    assert read('"Hello there."\nBye', name="x.txt") == (['"Hello there."', "Bye"], "")


@pytest.mark.parametrize("lines", [["Hello,world"], ["Dear John,", "Best regards,"], ["1,000 came", "2,500 left"]])
def test_a_text_file_of_sentences_is_never_a_table(read, lines):
    assert read("\n".join(lines), name="x.txt") == (lines, "")


def test_a_table_of_strings_is_still_a_table(read, cli):
    table = 'id,text\n# 1,"Well, yes"\n,\n3,"No" he said\n'
    assert read(table, "--columns", "text") == (["Well, yes", "", '"No" he said'], "")
    assert read(table, "--header", "yes", shape=["N", 2])[0] == [["# 1", "Well, yes"], ["", ""], ["3", '"No" he said']]
    assert read("cat,dog,bird") == (["cat", "dog", "bird"], "")
    assert read("a cat, a dog", shape=[2]) == (["a cat", "a dog"], "")
    read(table, "--columns", "id")
    assert "--columns chooses" in cli.error("run", "model.onnx", "x.csv")


def test_columns_of_strings_and_of_numbers_keep_the_same_rows(cli, save, tmp_path):
    model = parse("g (string[N] tag, float[N] n) => (a, b) { a = Identity (tag) b = Identity (n) }")
    (tmp_path / "x.csv").write_text("tag,n\n# one,1\ntwo,2\n")
    assert cli.json("run", save(model), "x.csv") == {"a": ["# one", "two"], "b": [1, 2]}


def test_a_row_of_totals_or_a_blank_sample_is_warned_of(read):
    numbers = {"dtype": np.float32, "shape": ["N", 1]}
    rows, warning = read("name,a\nx,1\ny,2\nTotal,3\n", "--columns", "a", **numbers)
    assert rows == [[1], [2], [3]]
    assert "x.csv: line 4 is labelled 'Total'" in warning
    assert "line 3 is labelled 'Grand total:'" in read(",a\n0,1\nGrand total:,1\n,\n", **numbers)[1]
    assert "line 2 is empty" in read('a\n""\n2\n', **numbers)[1]
    assert "line 3 is empty" in read('a\n1\n""\n', **numbers)[1]
    assert "line 2 has no numbers" in read("a\nunknown\n2\n", **numbers)[1]
    assert "line 2 is blank" in read("1\n\n2\n", **numbers)[1]
    assert read("# note\nname,total\nx,1\n\ny,2\n", "--columns", "total", **numbers) == ([[1], [2]], "")


@pytest.mark.parametrize(
    ("encoding", "lines"),
    [
        *((name, ["café", "猫", "привет"]) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *(
            ("cp1252", [line])
            for line in ("café", "äöüß", "ÆØÅ æøå", "Länge", "año y niño", "œuvre de Škoda", "“5 €” \u2013 über")
        ),
        ("cp1251", ["Это хороший фильм", "Это плохой фильм"]),
        ("cp932", ["これは良い映画です", "① C:\\ の中~"]),
    ],
)
def test_the_encoding_is_found_and_a_guess_is_told(read, encoding, lines):
    text, warning = read("\r\n".join(["a", *lines]).encode(encoding))
    assert text == ["a", *lines]
    assert ("line 2 is not UTF-8" in warning and "--encoding" in warning) if "cp" in encoding else warning == ""


def test_the_option_names_the_encoding_of_every_text_file(read, cli, tmp_path):
    assert read("Łódź".encode("cp1250"), "--encoding", "cp1250") == (["Łódź"], "")
    assert read('["猫"]'.encode("sjis"), "--encoding", "Shift_JIS", name="x.json") == (["猫"], "")
    (tmp_path / "labels.txt").write_bytes("犬\n猫".encode("sjis"))
    read("1,2", dtype=np.float32)
    run = "run", "model.onnx", "x.csv", "--labels", "labels.txt", "--encoding"
    assert cli.json(*run, "sjis")["top"][0][0]["label"] == "猫"
    assert "labels.txt: line 1 is not utf-8 text; name its encoding with --encoding" in cli.error(*run, "utf-8")
    assert "there is no encoding 'runes'" in cli.error(*run, "runes")


def test_a_header_in_the_code_page_of_dos_does_not_stop_the_numbers(read):
    assert read("Größe,Tür\n1,2".encode("cp850"), dtype=np.float32, shape=["N", 2])[0] == [[1, 2]]
