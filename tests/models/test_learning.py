"""Training on real data reaches the accuracy that it should."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ferrule as fr

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.mark.parametrize(("example", "least"), [("mnist_mlp", 87), ("mnist_cnn", 90)])
def test_fashion(example, least, tmp_path):
    printed = subprocess.check_output([Path(os.environ["FERRULE_BUILD"]) / example], cwd=tmp_path, text=True)
    accuracy = float(re.findall(r"([\d.]+)% of the test", printed)[-1])
    print(f"{example}: {accuracy}%")
    assert accuracy >= least
    onnx.checker.check_model(path := tmp_path / f"{example}.onnx", full_check=True)
    pixels, labels = fr.data.read_idx(FASHION / "t10k-images-idx3-ubyte.gz", FASHION / "t10k-labels-idx1-ubyte.gz")
    (ours,), (theirs,) = (L.InferenceSession(path).run(None, {"input": pixels.numpy()}) for L in (fr, onnxruntime))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert 100 * np.mean(theirs.argmax(1) == labels.numpy()) == pytest.approx(accuracy, abs=0.03)


def test_a_few_steps_lower_the_loss_of_minilm(tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    path = hf_hub_download(name, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    texts = tokenizer.encode_batch(
        ["The kettle is on.", "Rain all week.", "Prices rose again.", "A narrow path by the river."]
    )
    columns = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {key: np.array([getattr(text, field) for text in texts]) for key, field in columns.items()}
    model = fr.Module.from_onnx(path)
    np.testing.assert_allclose(model(**feed), onnxruntime.InferenceSession(path).run(None, feed)[0], atol=1e-4)

    optimizer, losses = fr.optim.AdamW(model.parameters(), lr=5e-5), []
    for _ in range(6):
        optimizer.zero_grad()
        loss = fr.nn.functional.cross_entropy(model(**feed).mean(1)[:, :2], fr.tensor([0, 1, 1, 0]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(losses)
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert losses == sorted(losses, reverse=True)
    fr.export(model, None, tmp_path / "tuned.onnx")
    np.testing.assert_allclose(
        model(**feed), onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, feed)[0], atol=1e-4
    )
