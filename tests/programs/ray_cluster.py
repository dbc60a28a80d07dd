"""Runs a model on a cluster of two nodes, kills a worker midway, and prints what came out.

It is started in a network namespace of its own, where there is nothing but loopback.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import ray
from loopback import bring_loopback_up
from ray.cluster_utils import Cluster

import ferrule
import ferrule.ray
from ferrule import CustomOperator, SessionOptions

ROWS, FATAL_ROW = 2000, 1000
model, folder = sys.argv[1], Path(sys.argv[2])


def add_or_die(inputs, attributes):
    """Stands in for Add. It notes where it runs, and the first worker to meet the fatal row is killed."""
    (folder / f"node-{ray.get_runtime_context().get_node_id()}").touch()
    if inputs[0][:, 0].max() >= FATAL_ROW and not (folder / "killed").exists():
        (folder / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return [inputs[0] + inputs[1]]


class Probe:
    def threads(self):
        return ferrule.ray.Predictor(model).session.get_session_options().intra_op_num_threads


bring_loopback_up()
node = {"object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"num_cpus": 3, "include_dashboard": False})
try:
    cluster.add_node(num_cpus=3, **node)
    ray.init(address=cluster.address, log_to_driver=False, _node_ip_address="127.0.0.1")
    ids = np.arange(ROWS)
    columns = {"id": ids, "first": np.float32([ids, -ids]).T, "b": np.ones((ROWS, 1), np.float32)}
    data = ray.data.range(ROWS, override_num_blocks=40).map_batches(
        lambda b: {k: v[b["id"]] for k, v in columns.items()}
    )
    options = SessionOptions(
        custom_operators=[CustomOperator(name="Add", shape_rule=lambda x, _: x[:1], kernel=add_or_die)]
    )
    rows = ferrule.ray.predict(
        data, model, options=options, columns={"a": "first"}, batch_size=25, cpus_per_worker=2, workers=2
    )
    sums = sorted([int(row["id"]), *row["sum"].tolist()] for row in rows.take_all())
    threads = ray.get(ray.remote(num_cpus=3)(Probe).remote().threads.remote())
    result = {"rows": sums, "columns": sorted(rows.columns()), "threads": threads}
    (folder / "result.json").write_text(json.dumps(result))  # Ray prints too.
finally:
    ray.shutdown()
    cluster.shutdown()
