"""Serves a model from two replicas, kills one amid requests, and notes what the client saw.

It is started in a network namespace of its own, where there is nothing but loopback.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import ray
import requests
from loopback import bring_loopback_up
from ray import serve

from ferrule.serve.ray import application

model, result = sys.argv[1], Path(sys.argv[2])


def replicas():
    controller = serve.context._get_global_client()._controller
    details = ray.get(controller.get_serve_instance_details.remote())
    listed = details["applications"]["default"]["deployments"]["ferrule"]["replicas"]
    return {replica["pid"] for replica in listed if replica["state"] == "RUNNING"}


def ask(number):
    inputs = [{"name": name, "datatype": "FP32", "shape": [1, 2], "data": [number, 1]} for name in "ab"]
    response = requests.post("http://127.0.0.1:8000/v2/models/sum/infer", json={"inputs": inputs}, timeout=120)
    return response.json()["outputs"][0]["data"] if response.ok else None


bring_loopback_up()
ray.init(num_cpus=4, object_store_memory=100 << 20, include_dashboard=False, _node_ip_address="127.0.0.1")
serve.run(application([model], num_replicas=2))
first = replicas()
answers = [ask(number) for number in range(10)]
os.kill(min(first), signal.SIGKILL)
while len(answers) < 30 or len(replicas() - {min(first)}) < 2:
    answers.append(ask(len(answers)))
    time.sleep(0.05)
answers += [ask(len(answers) + i) for i in range(10)]
result.write_text(json.dumps({"replicas": [len(first), len(replicas()), len(first & replicas())], "answers": answers}))
serve.shutdown()
ray.shutdown()
