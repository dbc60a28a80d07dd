"""Every example runs. The one in examples/classify needs the installed library, and is in test_install.py."""

import runpy
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.datasets import load_digits
from tokenizers import Tokenizer, models, pre_tokenizers

import ferrule
from conftest import output_of
from small_decoders import VOCABULARY, save_decoder
from small_models import run_peer


def require_model(name):
    try:
        huggingface_hub.hf_hub_download(name, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"{name} cannot be had from Hugging Face: {error}")


def test_tiny_network(build_folder):
    lines = subprocess.run([build_folder / "tiny_network"], capture_output=True, text=True, check=True).stdout
    assert lines == "in:  input float[1,3,4,4]\nout: output float[1,3,4,4]\n48 of 48 values are right.\n"


def test_training_the_digits(cli, digits, tmp_path):
    runpy.run_path(shutil.copy(digits / "train.py", tmp_path), run_name="__main__")
    assert cli.json("run", "model.onnx", "seven.png", "--labels", "labels.txt")["top"][0][0]["label"] == "seven"


def test_embedding_sentences(digits, capsys):
    require_model("Xenova/all-MiniLM-L6-v2")
    runpy.run_path(digits.parent / "embed_sentences.py", run_name="__main__")
    assert "Wrap the loaf" in capsys.readouterr().out.splitlines()[1]


def test_chat(digits, tmp_path):
    save_decoder(tmp_path / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }} {% endfor %}")
    command = [sys.executable, digits.parent / "chat.py", tmp_path, "--max-new-tokens", "6", "--temperature", "0"]
    answers = subprocess.run(command, input="w5 w7\nw9\n", capture_output=True, text=True, check=True).stdout
    generator, tokens = ferrule.Generator(tmp_path), tokenizer.encode("You are a helpful assistant.").ids
    for question, answer in zip([[5, 7], [9]], answers.strip().split("\n\n"), strict=True):
        tokens += question
        tokens += generator.generate(tokens, max_new_tokens=6)
        assert answer == tokenizer.decode(tokens[-6:])


def transcribe_on_onnxruntime(folder, features, tokens, end):
    encoder, decoder = (
        onnxruntime.InferenceSession(folder / f"onnx/{name}.onnx") for name in ("encoder_model", "decoder_model_merged")
    )
    feed = {spec.name: np.zeros((1, 6, 0, 64), np.float32) for spec in decoder.get_inputs()}
    feed["encoder_hidden_states"] = encoder.run(None, {"input_features": features})[0]
    feed["use_cache_branch"] = np.array([False])
    while tokens[-1] != end:
        tokens = [*tokens, int(decoder.run(["logits"], feed | {"input_ids": np.int64([tokens])})[0][0, -1].argmax())]
    return tokens


def test_transcribing_gives_the_text_that_onnxruntime_does(digits, tmp_path):
    example = runpy.run_path(digits.parent / "transcribe.py")
    require_model(example["MODEL"])
    if shutil.which("espeak-ng") is None:
        pytest.skip("espeak-ng is not installed")
    sound = tmp_path / "speech.wav"
    subprocess.run(["espeak-ng", "-s", "130", "-w", sound, "The weather is very nice today."], check=True)
    command = [sys.executable, digits.parent / "transcribe.py", sound]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    folder = example["download"]()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    *prompt, end = (tokenizer.token_to_id(token) for token in [*example["PROMPT"], "<|endoftext|>"])
    features = example["spectrogram"](example["read_sound"](sound))
    assert text == tokenizer.decode(transcribe_on_onnxruntime(folder, features, prompt, end)).strip()
    assert "very nice today" in text


@pytest.mark.parametrize("example", ["mnist_mlp", "mnist_cnn"])
def test_a_classifier_learns_and_is_exported(example, build_folder, tmp_path):
    data = load_digits()
    np.savetxt(tmp_path / "set.csv", np.column_stack([data.target, data.data * 15]), "%d", ",")
    printed = output_of(build_folder / example, "--train", "set.csv", "--test", "set.csv", "--epochs", 10, cwd=tmp_path)
    assert "% of the test images" in printed
    onnx.checker.check_model(tmp_path / f"{example}.onnx", full_check=True)
    (scores,) = run_peer(tmp_path / f"{example}.onnx", input=np.float32(data.images[:, None] * 15 / 255))
    assert np.mean(scores.argmax(1) == data.target) > 0.9
    assert ElementTree.parse(tmp_path / f"{example}.svg").find(".//{*}polyline") is not None


def test_sine_regression(build_folder, tmp_path):
    assert float(output_of(build_folder / "sine", "--device", "cpu", cwd=tmp_path).split()[-1]) < 0.05


def test_the_character_lstm_learns_a_rhyme(build_folder, tmp_path):
    (tmp_path / "text").write_text("the rain in the lane runs into the drain. " * 200)
    printed = output_of(build_folder / "char_lstm", "--text", "text", "--epochs", 30, cwd=tmp_path)
    assert "in the lane runs into the drain" in printed


def test_saving_and_loading(build_folder, tmp_path):
    assert "The resumed run is identical." in output_of(build_folder / "save_and_load", cwd=tmp_path)
