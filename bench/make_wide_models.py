#!/usr/bin/env python3
"""Exports the wide suite: models of other kinds than the main suite's, with seeded random weights.

Writes FOLDER/<name>/model.onnx and inputs.npz, for each model that is not there yet.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import onnx
import skl2onnx
import torch
import torchvision.models as tv
import transformers as hf
from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer

from make_models import EAGER, Export, FirstOutput, is_complete, vision, write


class Called(torch.nn.Module):  # type: ignore[misc]
    """A model, with the function that calls it and picks its results."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *args: Any) -> Any:
        return self.call(self.model, *args)


def dynamo(export: Export) -> Export:
    return replace(export, dynamo=True)


def keyword_model(model: Any, axes: dict[int, str], **feed: Any) -> Export:
    return Export(FirstOutput(model, list(feed)), feed, dict.fromkeys(feed, axes))


def text(model: Any) -> Export:
    ids = torch.randint(5, 20000, (1, 128))
    return keyword_model(model, {0: "batch", 1: "seq"}, input_ids=ids, attention_mask=torch.ones_like(ids))


def picture(model: Any, call: Callable[..., Any], size: int) -> Export:
    return vision(Called(model, call), (size, size))


def single_shot_detector() -> Export:
    model = tv.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return picture(model, lambda ssd, x: tuple(ssd.head([*ssd.backbone(x).values()]).values()), 320)


def detr() -> Export:
    backbone = hf.ResNetConfig(
        depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic", out_features=["stage4"]
    )
    model = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, **EAGER))
    return keyword_model(model, {0: "batch"}, pixel_values=torch.randn(1, 3, 480, 480))


def deeplab(make: Callable[..., Any]) -> Export:
    return picture(make(weights_backbone=None), lambda model, x: model(x)["out"], 320)


def whisper_decoder() -> Export:
    model = hf.WhisperModel(hf.WhisperConfig(**EAGER)).decoder
    feed = {"input_ids": torch.randint(5, 20000, (1, 8)), "encoder_hidden_states": torch.randn(1, 1500, 384)}

    def logits(decoder: Any, ids: Any, audio: Any) -> Any:
        return decoder(input_ids=ids, encoder_hidden_states=audio, use_cache=False)[0] @ decoder.embed_tokens.weight.T

    return Export(Called(model, logits), feed, {"input_ids": {0: "batch", 1: "seq"}})


def vocoder() -> Export:
    model = hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(initializer_range=0.03))
    return Export(model, {"spectrogram": torch.randn(1, 64, 80)}, {"spectrogram": {1: "frames"}})


def diffusion_unet() -> Export:
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(128, 256, 256),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=512,
    )
    return keyword_model(
        model,
        {0: "batch"},
        sample=torch.randn(1, 4, 32, 32),
        timestep=torch.tensor([500.0]),
        encoder_hidden_states=torch.randn(1, 77, 512),
    )


def diffusion_decoder() -> Export:
    model = diffusers.AutoencoderKL(
        block_out_channels=(64, 128, 256),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    call = Called(model, lambda vae, latents: vae.decode(latents)[0])
    return Export(call, {"latents": torch.randn(1, 4, 32, 32)}, {"latents": {0: "batch", 2: "height", 3: "width"}})


NETWORKS: dict[str, Callable[[], Export]] = {
    "ssdlite": single_shot_detector,
    "detr_resnet18": detr,
    "deeplab_resnet50": lambda: deeplab(tv.segmentation.deeplabv3_resnet50),
    "deeplab_mobilenet": lambda: dynamo(deeplab(tv.segmentation.deeplabv3_mobilenet_v3_large)),
    "segformer_b0": lambda: picture(
        hf.SegformerForSemanticSegmentation(hf.SegformerConfig()), lambda model, x: model(x)[0], 512
    ),
    "video_r2plus1d": lambda: vision(tv.video.r2plus1d_18(), (8, 112, 112)),
    "video_s3d": lambda: dynamo(vision(tv.video.s3d(), (16, 224, 224))),
    "wav2vec2": lambda: keyword_model(
        hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(num_hidden_layers=4)), {1: "samples"}, input_values=torch.randn(1, 48000)
    ),
    "hifigan": vocoder,
    "whisper_tiny_dec": lambda: dynamo(whisper_decoder()),
    "diffusion_unet": lambda: dynamo(diffusion_unet()),
    "diffusion_vae": diffusion_decoder,
    "densenet121": lambda: vision(tv.densenet121()),
    "convnext_tiny": lambda: dynamo(vision(tv.convnext_tiny())),
    "shufflenet_v2": lambda: vision(tv.shufflenet_v2_x1_0()),
    "swin_t": lambda: vision(tv.swin_t()),
    "t5_small_enc": lambda: text(hf.T5EncoderModel(hf.T5Config(**EAGER))),
    "deberta_v3_xsmall": lambda: text(
        hf.DebertaV2Model(
            hf.DebertaV2Config(
                vocab_size=32000,
                hidden_size=384,
                num_hidden_layers=6,
                num_attention_heads=6,
                intermediate_size=1536,
                relative_attention=True,
                position_buckets=256,
                pos_att_type=["p2c", "c2p"],
            )
        )
    ),
}

Converted = tuple[onnx.ModelProto, np.typing.NDArray[Any]]


def tabular(estimator: Any, rows: int, **options: bool) -> Converted:
    features, labels = datasets.make_classification(10000, 40, n_informative=12, n_classes=4, random_state=0)
    features = features.astype(np.float32)
    estimator.fit(features[:3000], labels[:3000])
    return skl2onnx.to_onnx(estimator, features[:1], options=options or None), features[:rows]


def tf_idf() -> Converted:
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice([*"abcdefghijklmnop"], random.integers(2, 9))) for _ in range(5000)])
    texts = np.array([" ".join(words[random.zipf(1.3, 60) % len(words)]).capitalize() for _ in range(1000)])
    steps = pipeline.make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), linear_model.LogisticRegression())
    steps.fit(texts, random.integers(0, 4, len(texts)))
    types = [("X", skl2onnx.common.data_types.StringTensorType([None]))]
    options = {TfidfVectorizer: {"locale": "C"}}
    return skl2onnx.to_onnx(steps, initial_types=types, options=options), texts[:200]


def channels_last_resize() -> Converted:
    source = """<ir_version: 8, opset_import: ["": 17]>
        resize (uint8[1, height, width, 3] X) => (float[1, 3, 640, 640] Y)
        <int64[4] sizes = {1, 640, 640, 3}, float levels = {255.0}> {
            resized = Resize<mode="nearest">(X, , , sizes)
            floats = Cast<to=1>(resized)
            scaled = Div(floats, levels)
            Y = Transpose<perm=[0, 3, 1, 2]>(scaled)
        }"""
    return onnx.parser.parse_model(source), np.random.default_rng(0).integers(0, 256, (1, 720, 1280, 3), np.uint8)


PIPELINES: dict[str, Callable[[], Converted]] = {
    "forest_zipmap": partial(tabular, ensemble.RandomForestClassifier(50, max_depth=10, random_state=0), 1000),
    "boosted_trees": partial(tabular, ensemble.GradientBoostingClassifier(n_estimators=50), 1000, zipmap=False),
    "logistic": partial(
        tabular,
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        10000,
        zipmap=False,
    ),
    "tf_idf": tf_idf,
    "picture_resize": channels_last_resize,
}


def write_pipeline(folder: Path, make: Callable[[], Converted]) -> None:
    print(f"Exporting {folder}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    model, samples = make()
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", X=samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    warnings.filterwarnings("ignore")
    for name, make_network in NETWORKS.items():
        if not is_complete(root / name):
            write(root / name, make_network)
    for name, make_pipeline in PIPELINES.items():
        if not is_complete(root / name):
            write_pipeline(root / name, make_pipeline)


if __name__ == "__main__":
    main()
