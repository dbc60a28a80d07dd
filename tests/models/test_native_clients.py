"""Packages that carry ONNX Runtime's library, or plug into it, give the same results under `python -m ferrule`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from exports import CACHE

SENTENCE = "The ferry to the island leaves at dawn."

# Every script leaves its result in `result`.
REPORT = """
import json
files = {line.split()[-1] for line in open("/proc/self/maps")}
mapped = {file for file in files if "libonnxruntime.so" in file or "pybind11_state" in file}
print(json.dumps([result, sorted(mapped)]))
"""

SPEAK = """
import sherpa_onnx, sys
model, tokens, phonemes = sys.argv[1:]
voice = sherpa_onnx.OfflineTtsVitsModelConfig(model=model, tokens=tokens, noise_scale=0, noise_scale_w=0)
speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=voice)))
config = sherpa_onnx.GenerationConfig()
config.phoneme_codepoints = [[ord(phoneme) for phoneme in phonemes]]
result = [float(sample) for sample in speaker.generate(phonemes, config).samples]
"""

RECOGNIZE = """
import numpy, sherpa_onnx, sys
model, tokens, samples = sys.argv[1:]
recognizer = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(model, tokens)
stream = recognizer.create_stream()
stream.accept_waveform(22050, numpy.load(samples))
recognizer.decode_stream(stream)
result = stream.result.text
"""

GENERATE = """
import onnxruntime_genai as genai, sys
model = genai.Model(sys.argv[1])
tokenizer, parameters = genai.Tokenizer(model), genai.GeneratorParams(model)
parameters.set_search_options(max_length=32, do_sample=False)
generator = genai.Generator(model, parameters)
generator.append_tokens(tokenizer.encode("The capital of France is"))
while not generator.is_done():
    generator.generate_next_token()
result = tokenizer.decode(generator.get_sequence(0))
"""

TOKENIZE = """
import numpy, onnxruntime, onnxruntime_extensions, sys
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
session = onnxruntime.InferenceSession(sys.argv[1], options)
result = [output.tolist() for output in session.run(None, {"text": numpy.array(sys.argv[2:])})]
"""


def on_both(script, *arguments):
    """The original's result, and ours. Our run must not so much as load the original."""

    def run(*launcher):
        command = [sys.executable, *launcher, "-c", script + REPORT, *map(str, arguments)]
        ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"FERRULE_ANNOUNCE": "1"})
        assert ran.returncode == 0, ran.stderr
        return *json.loads(ran.stdout.splitlines()[-1]), "Ferrule" in ran.stderr

    (theirs, originals, announced), (ours, libraries, is_announced) = run(), run("-m", "ferrule")
    assert originals and not announced
    assert is_announced and not any("site-packages" in library for library in libraries)
    return theirs, ours


def write_tokens(path, ids):
    path.write_text("".join(f"{token} {number}\n" for token, number in ids.items()), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("voice"), "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", name))
    settings = json.loads(Path(hf_hub_download("rhasspy/piper-voices", name + ".json")).read_bytes())
    about = {"model_type": "vits", "comment": "piper", "language": "English", "voice": "en-us"}
    onnx.helper.set_model_props(model, about | {"has_espeak": "1", "n_speakers": "1", "sample_rate": "22050"})
    onnx.save(model, folder / "voice.onnx")
    tokens = write_tokens(folder / "tokens.txt", {token: ids[0] for token, ids in settings["phoneme_id_map"].items()})
    phonemes = subprocess.check_output(["espeak-ng", "-q", "--ipa", "-v", "en-us", SENTENCE], encoding="utf-8")
    return on_both(SPEAK, folder / "voice.onnx", tokens, phonemes.strip() + ".")


def test_sherpa_onnx_speaks(speech):
    theirs, ours = speech
    assert np.abs(theirs).max() > 0.1
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_sherpa_onnx_recognizes_speech(speech, tmp_path):
    import torch
    from transformers import Wav2Vec2ForCTC

    name = "facebook/wav2vec2-base-960h"
    torch.onnx.export(
        Wav2Vec2ForCTC.from_pretrained(name).eval(),
        (torch.zeros(1, 16000),),
        tmp_path / "model.onnx",
        input_names=["x"],
        output_names=["logits"],
        dynamic_axes={"x": {1: "samples"}, "logits": {1: "frames"}},
        dynamo=False,
    )
    tokens = write_tokens(tmp_path / "tokens.txt", json.loads(Path(hf_hub_download(name, "vocab.json")).read_bytes()))
    np.save(tmp_path / "samples.npy", np.float32(speech[0]))
    theirs, ours = on_both(RECOGNIZE, tmp_path / "model.onnx", tokens, tmp_path / "samples.npy")
    assert "FERRY|TO|THE|ISLAND" in ours
    assert ours == theirs


def test_genai_generates():
    folder = CACHE / "SmolLM2-genai-fp32"
    if not (folder / "genai_config.json").exists():
        builder = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            "-m",
            "HuggingFaceTB/SmolLM2-135M-Instruct",
        ]
        options = [
            "-o",
            folder,
            "-c",
            CACHE / "builder",
            "-p",
            "fp32",
            "-e",
            "cpu",
            "--extra_options",
            "hf_token=false",
        ]
        subprocess.run(builder + options, check=True)
    theirs, ours = on_both(GENERATE, folder)
    assert "Paris" in ours
    assert ours == theirs


def test_a_model_with_a_tokenizer_of_the_extensions_in_front(tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    model = onnx.load(hf_hub_download(name, "onnx/model.onnx"))
    vocabulary = Path(hf_hub_download(name, "vocab.txt")).read_bytes()
    names, make = ["input_ids", "token_type_ids", "attention_mask"], onnx.helper.make_node
    front = [
        make(
            "BertTokenizer",
            ["text"],
            [f"flat_{each}" for each in names],
            domain="ai.onnx.contrib",
            vocab_file=vocabulary,
        ),
        *(make("Unsqueeze", [f"flat_{each}"], [each], axes=[0]) for each in names),
    ]
    for node in reversed(front):
        model.graph.node.insert(0, node)
    del model.graph.input[:]
    model.graph.input.append(onnx.helper.make_tensor_value_info("text", onnx.TensorProto.STRING, [1]))
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.contrib", 1))
    onnx.save(model, tmp_path / "model.onnx")
    theirs, ours = on_both(TOKENIZE, tmp_path / "model.onnx", SENTENCE)
    assert np.shape(ours) == (1, 1, 11, 384)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
