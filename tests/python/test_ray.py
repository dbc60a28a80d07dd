"""ferrule.ray, on a cluster that can reach nothing outside itself."""

import json
import subprocess
import sys

import numpy as np
import pytest

import ferrule
import ferrule.ray
from conftest import ROOT, output_of

ISOLATED = ["unshare", "--map-root-user", "--net"]


def run_isolated(program, *arguments):
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0"}
    output_of(*ISOLATED, sys.executable, ROOT / "tests/programs" / program, *arguments, environment=quiet, timeout=600)


def test_a_server_goes_on_when_one_of_two_replicas_is_killed(binding_models, tmp_path):
    run_isolated("ray_replicas.py", binding_models / "sum.onnx", tmp_path / "result.json")
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["replicas"] == [2, 2, 1]
    assert all(answer in ([2 * number, 2], None) for number, answer in enumerate(result["answers"]))
    assert None not in result["answers"][:10] + result["answers"][-10:]


def test_two_workers_train_as_one_does_on_twice_the_batch_and_resume_when_one_is_killed(tmp_path):
    run_isolated("ray_training.py", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["together"] == pytest.approx(result["alone"], rel=1e-4)
    assert (result["resumed"][0], result["resumed"][-1]) == (0, 1)


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed(binding_models, tmp_path):
    run_isolated("ray_cluster.py", binding_models / "sum.onnx", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert result["rows"] == [[i, i + 1, 1 - i] for i in range(2000)]
    assert (result["columns"], result["threads"]) == (["id", "product", "sum"], 3)


def test_a_missing_column_is_named(binding_models):
    with pytest.raises(ferrule.InvalidArgumentError, match=r"no column 'b'; its columns are \['a'\]"):
        ferrule.ray.Predictor(binding_models / "sum.onnx")({"a": np.zeros((1, 2), np.float32)})
