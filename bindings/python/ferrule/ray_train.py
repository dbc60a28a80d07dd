"""Data-parallel training on Ray Train. It needs the extra: pip install 'ferrule[ray-train]'.

Gradients are summed by the allreduce of XGBoost's collective library, which Ray Train knows how to start, and which is
small and needs no PyTorch.
"""

import json
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import ray.train
import xgboost.collective
from ray.train.xgboost import XGBoostTrainer

from ferrule._functions import from_numpy, set_num_threads
from ferrule._saving import load_checkpoint, save_checkpoint
from ferrule._tensor import Tensor
from ferrule.data import DataLoader
from ferrule.nn import Module
from ferrule.optim import Optimizer

__all__ = ["average_gradients", "fit", "report", "resume"]

_STATE, _METRICS = "checkpoint.safetensors", "metrics.json"


def fit(train_loop: Callable[[], None], *, workers: int, cpus_per_worker: int = 1, **options: Any) -> Any:
    """Runs a function on each worker, and returns Ray Train's Result. `options`, as `run_config`, are its trainer's."""

    def work() -> None:
        set_num_threads(cpus_per_worker)
        train_loop()

    scaling = ray.train.ScalingConfig(num_workers=workers, resources_per_worker={"CPU": cpus_per_worker})
    return XGBoostTrainer(work, scaling_config=scaling, **options).fit()


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Gives each parameter the mean of its gradients on all workers. Each of those must call it, after `backward`."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    wide = np.result_type(np.float32, *(parameter.dtype for parameter in trained))
    ends = np.cumsum([len(trained), *(parameter.numel() for parameter in trained)])
    # It begins with a count of the workers that have each gradient.
    sums = np.zeros(ends[-1], wide)
    for index, parameter in enumerate(trained):
        if parameter.grad is not None:
            sums[index], sums[ends[index] : ends[index + 1]] = 1, parameter.grad.numpy().ravel()
    means = xgboost.collective.allreduce(sums, xgboost.collective.Op.SUM) / wide.type(
        xgboost.collective.get_world_size()
    )
    for index, parameter in enumerate(trained):
        if means[index] > 0:
            mean = from_numpy(means[ends[index] : ends[index + 1]].reshape(parameter.shape))
            parameter.grad = mean.to(parameter.dtype).to(parameter.device)


def report(metrics: Mapping[str, Any], module: Module, optimizer: Optimizer, loader: DataLoader | None = None) -> None:
    """Reports numbers, with a checkpoint of the first worker's state. Each worker must call it."""
    if ray.train.get_context().get_world_rank() > 0:
        ray.train.report(dict(metrics))
        return
    with tempfile.TemporaryDirectory() as folder:
        save_checkpoint(Path(folder, _STATE), module, optimizer, loader)
        Path(folder, _METRICS).write_text(json.dumps(dict(metrics)))
        ray.train.report(dict(metrics), checkpoint=ray.train.Checkpoint.from_directory(folder))


def resume(module: Module, optimizer: Optimizer, loader: DataLoader | None = None) -> dict[str, Any] | None:
    """Loads the latest checkpoint, and returns the numbers that were reported with it.

    Without one it returns None, and gives each worker the first one's weights. Each worker must call it.
    """
    checkpoint = ray.train.get_checkpoint()
    if checkpoint is None:
        state = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
        module.load_state_dict(xgboost.collective.broadcast(state, 0))
        return None
    with checkpoint.as_directory() as folder:
        load_checkpoint(Path(folder, _STATE), module, optimizer, loader)
        metrics: dict[str, Any] = json.loads(Path(folder, _METRICS).read_text())
        return metrics
