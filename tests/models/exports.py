"""Models from Hugging Face, exported to ONNX by either of PyTorch's exporters and then kept."""

import os
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("FERRULE_MODEL_CACHE", Path(__file__).parents[2] / ".cache/models"))
EXPORTERS = ["torchscript", "dynamo"]
SENTENCES = ["The ferry to the island leaves at dawn, weather permitting.", "Bring a coat."]


def smooth_noise(*shape):
    """Closer to a picture or a spectrogram than white noise is."""
    walk = np.random.default_rng(0).standard_normal(shape).cumsum(-1).cumsum(-2)
    return (walk / walk.std()).astype(np.float32)


def tokens(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoded = tokenizer(SENTENCES, padding=True, return_tensors="np")
    return {key: encoded[key] for key in ("input_ids", "attention_mask")}


def resnet(name):
    import timm

    return timm.create_model(f"hf-hub:{name}", pretrained=True), {"x": smooth_noise(2, 3, 224, 224)}, []


def detr(name):
    from transformers import DetrForObjectDetection

    feed = {"pixel_values": smooth_noise(1, 3, 320, 416)}
    return DetrForObjectDetection.from_pretrained(name), feed, ["logits", "pred_boxes"]


def whisper(name):
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained(name)
    start = np.int64([[model.config.decoder_start_token_id, 50259, 50359, 50363]])
    feed = {"input_features": smooth_noise(1, 80, 3000) / 2, "decoder_input_ids": start}
    # Without a mask the model calls an operator that the TorchScript exporter lacks.
    return model, {**feed, "decoder_attention_mask": np.ones_like(start)}, ["logits"]


def t5(name):
    from transformers import T5ForConditionalGeneration

    feed = tokens(name)
    feed["decoder_input_ids"] = np.pad(feed["input_ids"][:, :4], [(0, 0), (1, 0)])
    # The dynamo exporter fails on this model's default attention.
    return T5ForConditionalGeneration.from_pretrained(name, attn_implementation="eager"), feed, ["logits"]


def gpt2(name):
    from transformers import GPT2LMHeadModel

    return GPT2LMHeadModel.from_pretrained(name), tokens(name), ["logits"]


# Each gives the model, its inputs, and the fields of its result to export, if that is more than a tensor.
MODELS = {
    "timm/resnet18.a1_in1k": resnet,
    "facebook/detr-resnet-50": detr,
    "openai/whisper-tiny": whisper,
    "google-t5/t5-small": t5,
    "distilbert/distilgpt2": gpt2,
}


def export(name, exporter, folder):
    import torch

    model, feed, fields = MODELS[name](name)
    if hasattr(model, "config"):
        model.config.use_cache = False

    class ByKeyword(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            result = self.model(**dict(zip(feed, inputs, strict=True)))
            return tuple(result[field] for field in fields) or result

    folder.mkdir(parents=True, exist_ok=True)
    inputs = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(
        ByKeyword().eval(), inputs, folder / "model.onnx", input_names=list(feed), dynamo=exporter == "dynamo"
    )
    np.savez(folder / "inputs.npz", **feed)


def exported(name, exporter):
    """The path of the ONNX file, and inputs for it."""
    folder = CACHE / f"{name.split('/')[1]}-{exporter}"
    if not (folder / "inputs.npz").exists():
        export(name, exporter, folder)
    return folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
