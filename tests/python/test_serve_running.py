"""A server that is left running: its key, its limits, its end, and its manual."""

import gzip
import http.client
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import onnx
import pytest

import ferrule
from conftest import ROOT, output_of
from ferrule.serve import Settings, create_app
from ferrule.serve._files import find_model
from servers import save_chat_model, save_embedder, save_reranker, serving, wait_until
from small_decoders import LIMIT
from small_models import arithmetic, endless, parse

FOR_EVER = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}]}
LONG_TEXTS = {"model": "chat", "prompt": "a", "max_tokens": LIMIT, "n": 32, "logit_bias": {"257": -100}, "stream": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    onnx.save(endless(), folder / "endless.onnx")
    onnx.save(arithmetic(), folder / "sums.onnx")
    save_embedder(folder / "embedder")
    save_reranker(folder / "reranker")
    save_chat_model(folder / "chat")
    return folder


@pytest.fixture(scope="module")
def limited(folder, tmp_path_factory):
    limits = ["--max-concurrent-requests=2", "--max-body-bytes=2kB", "--max-inputs=3", "--max-text-length=100"]
    with serving(tmp_path_factory.mktemp("limited"), folder / "endless.onnx", folder / "embedder", *limits) as server:
        yield server


def begin(server, path, body):
    connection = http.client.HTTPConnection(server.address, timeout=120)
    connection.request("POST", path, json.dumps(body))
    return connection


def test_only_health_is_open_without_the_key(folder, tmp_path):
    with serving(tmp_path, folder / "embedder", "--api-key", "sécret") as server:
        for header in (None, "Bearer wrong", "Bearer", "Basic sécret".encode()):
            for path in ("/v1/models", "/v2/models/embedder", "/metrics", "/openapi.json"):
                assert server.get(path, headers={"Authorization": header}).status_code == 401
        assert server.post("/v1/embeddings", {}).json()["error"]["code"] == "invalid_api_key"
        assert server.get("/v1/models", headers={"Authorization": "Bearer sécret".encode()}).ok
        assert server.get("/v2/health/live").ok and server.get("/v2/health/ready").ok


def test_a_request_beyond_a_limit_gets_413(limited):
    embed = {"model": "embedder", "input": ["a"] * 3}
    assert limited.post("/v1/embeddings", embed).ok
    for options in (
        {"body": embed | {"input": ["a"] * 4}},
        {"body": embed | {"input": "a" * 101}},
        {"body": embed | {"input": [3] * 13}},
        {"data": b" " * 2001},
        {"data": iter([b" " * 1500] * 2)},
        {"data": gzip.compress(b" " * 10**6), "headers": {"Content-Encoding": "gzip"}},
    ):
        assert limited.post("/v1/embeddings", **options).status_code == 413


def test_a_full_queue_gets_429_until_its_clients_hang_up(limited):
    path = "/v2/models/endless/infer"
    connections = [begin(limited, path, FOR_EVER) for _ in range(2)]
    wait_until(lambda: limited.metric("ferrule_requests_in_progress", model="endless") == 2)
    refusal = limited.post(path, FOR_EVER)
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    assert limited.post("/v1/embeddings", {"model": "embedder", "input": "a"}).ok
    for connection in connections:
        connection.close()
    wait_until(lambda: limited.metric("ferrule_requests_total", status="499") == 2)
    # This one gets its turn only if the others have been stopped.
    assert limited.post(path, {"inputs": []}).status_code == 400


def test_an_answer_has_a_limit_and_keeps_its_place_until_it_is_read(tmp_path):
    onnx.save(parse("g (int64[1] size) => (float[?] y) { y = ConstantOfShape(size) }"), tmp_path / "zeros.onnx")
    path, body = (
        "/v2/models/zeros/infer",
        {"inputs": [{"name": "size", "datatype": "INT64", "shape": [1], "data": [2**23]}]},
    )
    with serving(tmp_path, "zeros.onnx") as server:
        assert server.post(path, body).status_code == 413
        response = begin(server, path, body | {"parameters": {"binary_data_output": True}}).getresponse()
        assert server.metric("ferrule_requests_in_progress") == 1
        assert response.read().endswith(bytes(2**25))


def test_users_text_reaches_neither_the_log_nor_the_metrics(limited):
    assert limited.get("/v2/models/forged%0Aline").status_code == 404
    assert limited.post("/v1/embeddings", {"model": "forged\nline", "input": "a"}).status_code == 404
    assert limited.get("/v1/forged").json()["error"]["message"].startswith("Not Found")
    assert "forged" not in limited.log.read_text() + limited.get("/metrics").text


def test_an_idle_connection_outlasts_uvicorns_five_seconds(limited):
    connection = begin(limited, "/v1/absent", {})
    connection.getresponse().read()
    time.sleep(6)
    connection.request("GET", "/metrics")
    assert connection.getresponse().status == 200


def test_a_stream_that_is_dropped_ends_and_one_that_was_accepted_outlasts_sigterm(folder, tmp_path):
    with serving(tmp_path, folder / "chat") as server:
        dropped = begin(server, "/v1/completions", LONG_TEXTS)
        dropped.getresponse().close()
        dropped.close()
        wait_until(lambda: server.metric("ferrule_requests_in_progress") == 0)
        assert server.metric("ferrule_tokens_total", kind="completion") < 32 * LIMIT
        response = begin(server, "/v1/completions", LONG_TEXTS).getresponse()
        server.process.send_signal(signal.SIGTERM)
        events = response.read()
        assert events.count(b'"finish_reason":"length"') == 32 and events.endswith(b"data: [DONE]\n\n")
        assert server.process.wait(120) == 0


def test_schemathesis_finds_no_fault_of_the_server(folder, tmp_path):
    models = [folder / name for name in ("sums.onnx", "embedder", "reranker", "chat")]
    with serving(tmp_path, *models, "--max-new-tokens=8") as server:
        checks = "not_a_server_error,response_schema_conformance"
        options = ["--checks", checks, "--max-examples=20", "--seed=1", "--suppress-health-check=all"]
        output_of(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options, cwd=tmp_path)


def test_the_curl_lines_of_the_manual_work(folder, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    names = {"minilm": "embedder", "smol": "chat", "ms-marco": "reranker", "sums.onnx": "sums.onnx"}
    for name, own in names.items():
        (tmp_path / name).symlink_to(folder / own)
    commands = re.findall(r"^curl (?:.*\n +)*.*", (ROOT / "docs/serving.md").read_text(), re.MULTILINE)
    assert len(commands) >= 6
    with serving(tmp_path, *names) as server, ThreadPoolExecutor() as pool:
        local = [f"{command.replace('localhost:8000', server.address)} --fail-with-body" for command in commands]
        assert all(pool.map(lambda command: output_of("sh", "-c", command), local))


def test_a_name_on_the_hub_is_kept(folder, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: ["onnx/model_q4.onnx", "onnx/model.onnx"])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, allow_patterns: folder / "embedder")
    found = find_model("owner/embedder")
    assert (found.name, found.graph) == ("owner/embedder", folder / "embedder/onnx/model.onnx")


@pytest.mark.parametrize(
    ("models", "message"),
    [(["absent.onnx"], "no file or folder"), (["."], "several models"), (["chat", "chat"], "two models")],
)
def test_what_cannot_be_served_is_explained(folder, models, message):
    result = subprocess.run(
        [sys.executable, "-m", "ferrule.serve", *models], capture_output=True, text=True, cwd=folder
    )
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("content", ["{", "[1]", '{"max_seq_length": "many"}'])
def test_damaged_settings_are_named(tmp_path, content):
    (save_embedder(tmp_path / "damaged") / "sentence_bert_config.json").write_text(content)
    with pytest.raises(ferrule.InvalidModelError, match="damaged"):
        create_app([tmp_path / "damaged"])


@pytest.mark.parametrize("settings", [{"api_key": ""}, {"max_concurrent_requests": 0}])
def test_settings_are_checked(settings):
    with pytest.raises(ferrule.InvalidArgumentError):
        Settings(**settings)
