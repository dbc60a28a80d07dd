"""The Crystal shard, against the installed library."""

import http.client
import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from sklearn.datasets import load_digits

from conftest import ROOT, output_of

SHARD = ROOT / "bindings/crystal"
pytestmark = pytest.mark.skipif(shutil.which("crystal") is None, reason="Crystal is not installed")


@pytest.fixture(scope="module")
def environment(prefix):
    return {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"), "LD_LIBRARY_PATH": str(prefix / "lib")}


def example(name, folder, environment):
    output_of("crystal", "build", SHARD / f"examples/{name}.cr", "-o", folder / name, environment=environment)
    return folder / name


def test_the_source_is_formatted():
    assert output_of("crystal", "tool", "format", "--check", SHARD) == ""


def test_the_specs_pass(environment, binding_models):
    report = output_of("crystal", "spec", cwd=SHARD, environment=environment | {"FERRULE_SPEC_MODELS": binding_models})
    assert "5 examples, 0 failures, 0 errors, 0 pending" in report


def test_the_mnist_example_reads_digits(environment, digits, tmp_path):
    data = load_digits()
    for name, array in {"images": data.images[:100] / 16 * 255, "labels": data.target[:100]}.items():
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / name).write_bytes(header + array.astype(np.uint8).tobytes())
    program = example("mnist", tmp_path, environment)
    report = output_of(program, digits / "model.onnx", "images", "labels", cwd=tmp_path, environment=environment)
    assert int(report.splitlines()[-1].split()[0]) >= 95


def test_the_server_answers_and_stops_on_sigint(environment, digits, tmp_path):
    command = [example("server", tmp_path, environment), digits / "model.onnx", "0"]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])

            def post(body):
                connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
                connection.request("POST", "/", body)
                response = connection.getresponse()
                return response.status, response.read()

            assert post("[1, 2]")[0] == post("pixels")[0] == 400
            status, answer = post(json.dumps((load_digits().data[3] / 16).tolist()))
            assert (status, json.loads(answer)["digit"]) == (200, 3)
            server.send_signal(signal.SIGINT)
            assert (server.communicate(timeout=60)[0], server.returncode) == ("Stopped\n", 0)
        finally:
            server.kill()
