"""Every example runs. The one in examples/classify needs the installed library, and is in test_install.py."""

import runpy
import shutil
import subprocess

import huggingface_hub
import pytest


def test_tiny_network(build_folder):
    lines = subprocess.run([build_folder / "tiny_network"], capture_output=True, text=True, check=True).stdout
    assert lines == "in:  input float[1,3,4,4]\nout: output float[1,3,4,4]\n48 of 48 values are right.\n"


def test_training_the_digits(cli, digits, tmp_path):
    runpy.run_path(shutil.copy(digits / "train.py", tmp_path), run_name="__main__")
    assert cli.json("run", "model.onnx", "seven.png", "--labels", "labels.txt")["top"][0][0]["label"] == "seven"


def test_embedding_sentences(digits, capsys):
    try:
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    runpy.run_path(digits.parent / "embed_sentences.py", run_name="__main__")
    assert "Wrap the loaf" in capsys.readouterr().out.splitlines()[1]
