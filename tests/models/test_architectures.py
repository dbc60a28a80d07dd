"""Tiny random models, from each exporter that takes them, give the tokens that transformers does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
import tiny_architectures
from exports import CACHE
from tiny_architectures import ARCHITECTURES, NEW_TOKENS

OPTIMUM = Path(__file__).parents[2] / ".cache/optimum"
# Their attention has a form that the paged cache does not take.
UNSHARED = {"bloom"}


class Export:
    def __init__(self, exporter, name):
        self.name, self.folder = name, CACHE / exporter / name
        if not (self.folder / "cases.json").exists():
            environment = os.environ | ({"PYTHONPATH": str(OPTIMUM)} if exporter == "optimum" else {})
            command = [sys.executable, tiny_architectures.__file__, exporter, self.folder.parent, name]
            subprocess.run(command, env=environment, check=True)
        self.cases = json.loads((self.folder / "cases.json").read_text())
        for seed, case in enumerate(self.cases):
            case["inputs"] = tiny_architectures.encoder_inputs(name, seed) or None

    def check_alone(self, generator, case, given=0):
        prompt, options = case["prompt"] + case["tokens"][:given], case["options"]
        tokens = generator.generate(prompt, max_new_tokens=NEW_TOKENS - given, encoder_inputs=case["inputs"], **options)
        assert tokens == case["tokens"][given:]

    def check_batch(self, generator):
        cases = [case for case in self.cases if not case["options"]]
        inputs = [case["inputs"] for case in cases] if cases[0]["inputs"] else None
        texts = generator.generate_batch(
            [case["prompt"] for case in cases], max_new_tokens=NEW_TOKENS, encoder_inputs=inputs
        )
        assert texts == [case["tokens"] for case in cases]


@pytest.fixture(params=[(key, name) for key, names in ARCHITECTURES.items() for name in names], ids="-".join)
def export(request):
    return Export(*request.param)


def test_alone(export):
    generator = ferrule.Generator(export.folder)
    assert generator.shares_steps == (export.name not in UNSHARED)
    for case in export.cases:
        export.check_alone(generator, case)


def test_in_a_ragged_batch(export):
    export.check_batch(ferrule.Generator(export.folder))


def test_after_a_reused_prefix(export):
    generator, case = ferrule.Generator(export.folder), export.cases[2]
    generator.generate(case["prompt"], max_new_tokens=3, encoder_inputs=case["inputs"])
    export.check_alone(generator, case, given=3)
    assert generator.kv_cache_usage().reused_tokens == (len(case["prompt"]) + 2) * generator.shares_steps


def test_after_preemption(export):
    roomy, longest = ferrule.Generator(export.folder), export.cases[2]
    if not roomy.shares_steps:
        pytest.skip("it has no paged cache")
    idle = roomy.stream(longest["prompt"] + [3] * NEW_TOKENS, stop_tokens=[], encoder_inputs=longest["inputs"])
    next(idle)
    generator = ferrule.Generator(export.folder, kv_cache_limit=roomy.kv_cache_usage().in_use)
    interrupted = generator.stream(
        longest["prompt"], max_new_tokens=NEW_TOKENS, stop_tokens=[], encoder_inputs=longest["inputs"]
    )
    first = next(interrupted)
    export.check_batch(generator)
    assert [first, *interrupted][: len(longest["tokens"])] == longest["tokens"]
    assert generator.kv_cache_usage().preemptions > 0
