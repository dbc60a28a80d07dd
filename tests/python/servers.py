"""Small models in the folders that people serve, and a server for them in a process of its own."""

import contextlib
import json
import re
import subprocess
import sys
import time

import onnx
import requests
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from small_decoders import LIMIT, byte_tokenizer, save_decoder
from small_encoders import encoder

WORDS = ["[UNK]", "[CLS]", "[SEP]", *"abcdefghijklmnopqrstuvwxyz"]
MAX_SEQ_LENGTH = 12
CHAT_TEMPLATE = "{% for each in messages %}<|start|>{{ each.role }}: {{ each.content }}<|end|>{% endfor %}assistant:"


def write_json(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def save_text_encoder(folder, model):
    (folder / "onnx").mkdir(parents=True)
    onnx.save(model, folder / "onnx/model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(WORDS[:3])
    specials = [("[CLS]", 1), ("[SEP]", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1", specials)
    tokenizer.enable_padding(length=32)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_embedder(folder, pooling=None, modules=("Pooling", "Normalize")):
    save_text_encoder(folder, encoder())
    listed = enumerate(["Transformer", *modules])
    write_json(
        folder,
        {
            "modules.json": [{"path": f"{i}_{kind}", "type": f"sentence_transformers.{kind}"} for i, kind in listed],
            "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
            "sentence_bert_config.json": {"max_seq_length": MAX_SEQ_LENGTH},
        },
    )
    return folder


def save_reranker(folder):
    model = encoder(pooling="c = Gather<axis = 1>(z, first) y = Slice(c, nil, one, one)")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["b", 1]))
    return save_text_encoder(folder, model)


def save_chat_model(folder):
    folder.mkdir()
    save_decoder(folder / "model.onnx")
    tokenizer = byte_tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"max_position_embeddings": LIMIT, "eos_token_id": tokenizer.token_to_id("<|end|>")}
    write_json(
        folder,
        {"config.json": config, "tokenizer_config.json": {"chat_template": CHAT_TEMPLATE, "eos_token": "<|end|>"}},
    )
    return folder


def wait_until(is_done):
    deadline = time.monotonic() + 120
    while not (result := is_done()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"running on (http://(127.0.0.1:(\d+)))", log.read_text())

        self.url, self.address, port = wait_until(address).groups()
        self.port = int(port)

    def get(self, path, **options):
        return requests.get(self.url + path, timeout=120, **options)

    def post(self, path, body=None, **options):
        return requests.post(self.url + path, json=body, timeout=120, **options)

    def metric(self, name, **labels):
        samples = [
            each for family in text_string_to_metric_families(self.get("/metrics").text) for each in family.samples
        ]
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


@contextlib.contextmanager
def serving(folder, *arguments):
    log = folder / "server.log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "ferrule.serve", *map(str, arguments), "--port", "0"]
        with subprocess.Popen(command, stdout=output, stderr=output, cwd=folder) as process:
            try:
                yield Server(process, log)
            finally:
                process.kill()
    assert "ERROR" not in log.read_text() and "has failed" not in log.read_text(), log.read_text()
