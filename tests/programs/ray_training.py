"""Trains on two workers with half a batch each, one of which is killed midway, and alone on whole batches.

It is started in a network namespace of its own, where there is nothing but loopback.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import ray
import ray.train
from loopback import bring_loopback_up

import ferrule as fr
import ferrule.ray_train

STEPS, FATAL_STEP = 8, 5
folder = Path(sys.argv[1])


def make_model(seed):
    fr.manual_seed(seed)
    model = fr.nn.Sequential(fr.nn.Linear(4, 8), fr.nn.Tanh(), fr.nn.Linear(8, 1))
    return model, fr.optim.Adam(model.parameters(), lr=0.05)


def loss_of(model, step, rows):
    x = fr.tensor(np.random.default_rng(step).standard_normal((16, 4), np.float32)[rows])
    return fr.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))


def train_loop():
    rank = ray.train.get_context().get_world_rank()
    model, optimizer = make_model(seed=rank)
    reported = ferrule.ray_train.resume(model, optimizer)
    for step in range(reported["step"] + 1 if reported else 0, STEPS):
        if (rank, step) == (1, FATAL_STEP) and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        (loss := loss_of(model, step, slice(rank, None, 2))).backward()
        ferrule.ray_train.average_gradients(model.parameters())
        optimizer.step()
        (folder / f"loss-{step}-{rank}").write_text(json.dumps([float(loss), reported is not None]))
        ferrule.ray_train.report({"step": step}, model, optimizer)


def train_alone():
    model, optimizer = make_model(seed=0)
    for step in range(STEPS):
        optimizer.zero_grad()
        (loss := loss_of(model, step, slice(None))).backward()
        optimizer.step()
        yield float(loss)


bring_loopback_up()
ray.init(num_cpus=4, object_store_memory=100 << 20, include_dashboard=False, _node_ip_address="127.0.0.1")
try:
    config = ray.train.RunConfig(storage_path=str(folder), failure_config=ray.train.FailureConfig(max_failures=2))
    ferrule.ray_train.fit(train_loop, workers=2, run_config=config)
finally:
    ray.shutdown()
notes = [[json.loads((folder / f"loss-{step}-{rank}").read_text()) for rank in (0, 1)] for step in range(STEPS)]
together, resumed = np.mean(notes, axis=1).T.tolist()
(folder / "result.json").write_text(json.dumps({"together": together, "resumed": resumed, "alone": [*train_alone()]}))
