#!/usr/bin/env python3
"""Writes down up to 30 seconds of English speech, from a 16-bit WAV file, with Whisper.

The model (150 MB) is downloaded from Hugging Face on the first run, unless the folder of an export is given.
"""

import argparse
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

MODEL = "Xenova/whisper-tiny"
FILES = ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx", "config.json", "tokenizer.json"]
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
RATE, SECONDS, WINDOW, HOP, BANDS = 16000, 30, 400, 160, 80
Floats = NDArray[np.float64]


def read_sound(path: Path) -> Floats:
    """One channel at Whisper's rate, padded with silence to its length."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} must have 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        length = SECONDS * file.getframerate()
    if len(frames) > length:
        raise SystemExit(f"{path} is longer than {SECONDS} seconds")
    spectrum = np.fft.rfft(frames.mean(axis=1) / 32768, length)
    return np.asarray(np.fft.irfft(spectrum, SECONDS * RATE) * SECONDS * RATE / length)


def mel_filters() -> Floats:
    """Triangles of equal area, on a scale that is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = [edges[band : band + 3] for band in range(BANDS)]
    return np.array([np.interp(frequencies, three, [0, 2 / (three[2] - three[0]), 0]) for three in corners])


def spectrogram(sound: Floats) -> NDArray[np.float32]:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, WINDOW // 2, "reflect"), WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)[np.newaxis]


def download() -> Path:
    *_, last = (hf_hub_download(MODEL, name) for name in FILES)
    return Path(last).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=Path)
    parser.add_argument("--model", type=Path, help="the folder of an export")
    arguments = parser.parse_args()
    features = spectrogram(read_sound(arguments.sound))
    folder = arguments.model or download()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode("".join(PROMPT), add_special_tokens=False).ids
    tokens = ferrule.Generator(folder).generate(prompt, encoder_inputs={"input_features": features})
    print(tokenizer.decode(tokens).strip())


if __name__ == "__main__":
    main()
