"""Each attribute of each operator of com.microsoft, at seeded values, is obeyed as in ONNX Runtime or refused."""

import re

import onnxruntime.capi.onnxruntime_pybind11_state as peer
import pytest

import ferrule
from conftest import ROOT
from contrib_cases import CASES, Draw
from one_node import assert_same, run_on_onnxruntime

SEEDS = range(150)
SCHEMAS = {schema.name: schema for schema in peer.get_all_operator_schema() if schema.domain == "com.microsoft"}


def nodes_of(op):
    return (CASES[op](Draw(op, seed)) for seed in SEEDS)


def test_every_operator_has_cases():
    listed = (ROOT / "docs/operators.md").read_text().partition("### com.microsoft")[2]
    assert set(CASES) == set(re.findall(r"\w+", listed))


@pytest.mark.parametrize("op", CASES)
def test_results_are_those_of_onnxruntime(op):
    compared = 0
    for seed, node in zip(SEEDS, nodes_of(op), strict=True):
        print(seed, node.node, {name: value.shape for name, value in node.feed.items()})
        try:
            expected = run_on_onnxruntime(node.model(list(node.feed), static=True), {})
        except (peer.Fail, peer.InvalidArgument, peer.RuntimeException, peer.NotImplemented):
            continue
        # Only the width of a table of cosines must be known when the model is loaded.
        tables = {"RotaryEmbedding": ["x2", "x3"], "GroupQueryAttention": ["x7", "x8"]}.get(op, [])
        for constants in ([name for name in tables if name in node.feed], list(node.feed)[1:]):
            try:
                results = node.run(constants)
            except ferrule.UnsupportedError:
                continue
            assert_same(results, expected, rtol=1e-4, atol=1e-4)
            compared += 1
    assert compared >= len(SEEDS) * 0.8


@pytest.mark.parametrize("op", CASES)
def test_an_attribute_that_is_never_drawn_is_refused(op):
    drawn = {attribute.name for node in nodes_of(op) for attribute in node.node.attribute}
    for name in SCHEMAS[op].attributes.keys() - drawn:
        node = next(nodes_of(op))
        node.node.attribute.add(name=name, type="INT", i=1)
        with pytest.raises(ferrule.Error, match=name):
            node.run(list(node.feed)[1:])
