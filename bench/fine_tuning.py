#!/usr/bin/env python3
"""Races a step of fine-tuning an ONNX file against eager PyTorch on the same model: fine_tuning.py FOLDER [MODEL...]

Each contestant has a process of its own, so that its memory can be told, and they take turns. Both use AdamW on 2
threads, without dropout. Batch normalization is folded into the convolutions for both, as exporters do.
"""

import argparse
import itertools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

THREADS, BATCH, TOKENS, CLASSES, STEPS = 2, 16, 128, 10, 20
CONTESTANTS = ("PyTorch", "compiled", "eager")
steps: list[Callable[..., float]] = []  # In a contestant's process, its step.


def export(name: str, folder: Path) -> None:
    import torch
    import torchvision
    import transformers

    from make_models import FirstOutput, vision

    torch.manual_seed(0)
    feed = {key: torch.from_numpy(array) for key, array in batch_of(name, 0)[0].items()}
    if name == "minilm":
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, intermediate_size=1536, num_labels=CLASSES
        )
        model = FirstOutput(transformers.BertForSequenceClassification(config), list(feed)).eval()
    else:
        model = vision(getattr(torchvision.models, name)(num_classes=CLASSES)).model.eval()
        for parent in list(model.modules()):
            for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
                if isinstance(norm, torch.nn.BatchNorm2d):
                    setattr(parent, first, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                    setattr(parent, second, torch.nn.Identity())
    # An exporter would merge the weights that start out equal.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 1e-3 * torch.randn_like(parameter)
    folder.mkdir(parents=True, exist_ok=True)
    axes = {key: {0: "batch", 1: "tokens"} if name == "minilm" else {0: "batch"} for key in feed}
    path, inputs = folder / "model.onnx", tuple(feed.values())
    torch.onnx.export(model, inputs, path, input_names=list(feed), dynamic_axes=axes, opset_version=17, dynamo=False)
    torch.save(model, folder / "model.pt")


def batch_of(name: str, step: int) -> tuple[dict[str, Any], Any]:
    random = np.random.default_rng(step)
    labels = random.integers(CLASSES, size=BATCH)
    if name != "minilm":
        return {"input": random.standard_normal((BATCH, 3, 224, 224), np.float32)}, labels
    mask = np.arange(TOKENS) < random.integers(TOKENS // 2, TOKENS + 1, (BATCH, 1))
    return {"input_ids": random.integers(1, 30000, (BATCH, TOKENS)), "attention_mask": mask.astype(np.int64)}, labels


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def prepare(contestant: str, name: str, folder: Path) -> float:
    """Returns the resident memory once the libraries are imported."""
    library: Any = __import__("torch" if contestant == "PyTorch" else "ferrule")
    if contestant == "PyTorch":
        __import__("make_models").hf.BertForSequenceClassification  # noqa: B018  It is imported on first use.
    imported = megabytes("VmRSS")
    library.set_num_threads(THREADS)
    if contestant == "PyTorch":
        model = library.load(folder / "model.pt", weights_only=False)
    else:
        model = library.Module.from_onnx(folder / "model.onnx")
    optimizer = library.optim.AdamW(model.parameters(), lr=1e-5)

    def step(labels: Any, *inputs: Any) -> Any:
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(*inputs), labels)
        loss.backward()
        optimizer.step()
        return loss

    run = library.compile(step) if contestant == "compiled" else step
    steps.append(lambda *arrays: run(*map(library.from_numpy, arrays)).item())
    return imported


def take_step(name: str, number: int) -> tuple[float, float]:
    feed, labels = batch_of(name, number)
    time.sleep(0.1)  # For the last contestant's threads to stop spinning.
    start = time.perf_counter()
    loss = steps[0](labels, *feed.values())
    return time.perf_counter() - start, loss


def race(name: str, folder: Path, contestants: list[str]) -> None:
    def new_process() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    if not (folder / "model.pt").exists():
        with new_process() as exporter:
            exporter.submit(export, name, folder).result()
    processes = {contestant: new_process() for contestant in contestants}
    imported = {each: process.submit(prepare, each, name, folder).result() for each, process in processes.items()}
    rounds = [
        [process.submit(take_step, name, step).result() for process in processes.values()] for step in range(STEPS)
    ]
    seconds, losses = np.array(rounds).T
    for (contestant, process), own, own_losses in zip(processes.items(), seconds, losses, strict=True):
        peak = process.submit(megabytes, "VmHWM").result()
        print(
            f"{name:14}{contestant:9}{1e3 * median(own):7.1f} ms, {median(seconds[0] / own):.2f}x; first step "
            f"{own[0]:.2f} s; peak {peak:.0f} MB, {peak - imported[contestant]:.0f} after imports; "
            f"losses differ by {np.abs(own_losses - losses[0]).max():.0e}"
        )
        process.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=["minilm", "resnet18"], help="minilm, or a model of torchvision")
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    arguments = parser.parse_args()
    for chosen in arguments.models:
        race(chosen, arguments.folder / chosen, arguments.contestants)
