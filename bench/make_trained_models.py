#!/usr/bin/env python3
"""Exports trained models with real inputs, to measure accuracy on.

Writes FOLDER/<name>/model.onnx, samples/*.npz, and the first sample again as inputs.npz. The texts are paragraphs of
this manual, the pictures are crops of scikit-image's photographs, and the speech is made by a Piper voice.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage.data
import timm
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from torchvision.transforms import v2

from make_models import EAGER, FirstOutput

SAMPLES = 32
PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket"]
SPEECH = [
    "ðə kˈɛɾəl ɪz ɔnðə stˈoʊv, ænd ðə tˈiː wɪl biː ɹˈɛdi sˈuːn.",  # noqa: RUF001
    "ðə fˈɛɹi tə ðɪ ˈaɪlənd lˈiːvz æt nˈaɪn ɪnðə mˈɔːɹnɪŋ.",  # noqa: RUF001
    "plˈiːz bɹˈɪŋ ɐ wˈɔːɹm kˈoʊt, bɪkˈʌz ɪt ɪz vˈɛɹi kˈoʊld tədˈeɪ.",  # noqa: RUF001
    "wˈʌn, tˈuː, θɹˈiː, fˈoːɹ, fˈaɪv, sˈɪks, sˈɛvən.",  # noqa: RUF001
]

Feeds = list[dict[str, Any]]


def text_encoder(name: str) -> tuple[Any, Feeds]:
    manual = "\n\n".join(page.read_text() for page in sorted(Path(__file__).parents[1].glob("docs/*.md")))
    paragraphs = [text for text in manual.split("\n\n") if text[:1].isalpha()]
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    texts = [" ".join(paragraphs[first : first + 4]) for first in range(0, 4 * SAMPLES, 4)]
    options = {"truncation": True, "max_length": 128, "return_token_type_ids": False, "return_tensors": "pt"}
    feeds = [dict(tokenizer(text, **options)) for text in texts]
    return FirstOutput(hf.AutoModel.from_pretrained(name, **EAGER), list(feeds[0])), feeds


def pictures(mean: list[float], deviation: list[float]) -> Feeds:
    steps = [v2.ToImage(), v2.RandomResizedCrop(224, (0.3, 1)), v2.ToDtype(torch.float32, scale=True)]
    crop = v2.Compose([*steps, v2.Normalize(mean, deviation)])
    photographs = [getattr(skimage.data, name)() for name in PHOTOGRAPHS] + [skimage.data.stereo_motorcycle()[0]]
    return [{"pixel_values": crop(photographs[i % len(photographs)])[None]} for i in range(SAMPLES)]


def resnet() -> tuple[Any, Feeds]:
    model = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True)
    return model, pictures([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def vit() -> tuple[Any, Feeds]:
    model = hf.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224", **EAGER)
    return FirstOutput(model, ["pixel_values"]), pictures([0.5] * 3, [0.5] * 3)


def spectrograms() -> Feeds:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")).read_text())
    speaker = onnxruntime.InferenceSession(hf_hub_download("rhasspy/piper-voices", voice))
    extractor = hf.WhisperFeatureExtractor()
    feeds = []
    for phonemes in SPEECH:
        ids = np.array([[number for sign in f"^_{'_'.join(phonemes)}_$" for number in config["phoneme_id_map"][sign]]])
        feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
        wave = speaker.run(None, feed)[0].ravel()
        times = np.arange(0, wave.size, config["audio"]["sample_rate"] / extractor.sampling_rate)
        wave = np.interp(times, np.arange(wave.size), wave)
        feeds.append(dict(extractor(wave, sampling_rate=extractor.sampling_rate, return_tensors="pt")))
    return feeds


def whisper_encoder() -> tuple[Any, Feeds]:
    encoder = hf.AutoModel.from_pretrained("openai/whisper-tiny", **EAGER).encoder
    return FirstOutput(encoder, ["input_features"]), spectrograms()


MODELS: dict[str, Callable[[], tuple[Any, Feeds]]] = {
    "minilm": lambda: text_encoder("sentence-transformers/all-MiniLM-L6-v2"),
    "bert": lambda: text_encoder("google-bert/bert-base-uncased"),
    "resnet50": resnet,
    "vit": vit,
    "whisper_encoder": whisper_encoder,
}


def export(folder: Path, model: Any, feeds: Feeds) -> None:
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    names = list(feeds[0])
    axes = {name: {0: "batch", 1: "length"} if feeds[0][name].ndim == 2 else {0: "batch"} for name in names}
    options = {"input_names": names, "dynamic_axes": axes, "opset_version": 17, "dynamo": False}
    torch.onnx.export(model.eval(), tuple(feeds[0].values()), folder / "model.onnx", **options)
    for index, feed in enumerate(feeds):
        np.savez(folder / f"samples/{index:02}.npz", **{name: value.numpy() for name, value in feed.items()})
    shutil.copy(folder / "samples/00.npz", folder / "inputs.npz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for name, make in MODELS.items():
        if not (root / name / "inputs.npz").exists():
            torch.manual_seed(0)
            export(root / name, *make())


if __name__ == "__main__":
    main()
