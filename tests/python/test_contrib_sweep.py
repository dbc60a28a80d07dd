"""Each attribute of each operator of com.microsoft, at seeded values, is obeyed as in ONNX Runtime or refused."""

import re

import onnxruntime.capi.onnxruntime_pybind11_state as peer
import pytest

import contrib_layer_cases  # noqa: F401
import ferrule
from conftest import ROOT
from contrib_cases import CASES, Draw
from one_node import assert_same, run_on_onnxruntime

SEEDS = range(150)
# The inputs that have a size which must be known when the model is loaded.
OF_KNOWN_SHAPE = {
    "GroupQueryAttention": ["x7", "x8"],
    "MRotaryEmbedding": ["x2", "x3"],
    "MoE": ["x4"],
    "QMoE": ["x2", "x5"],
    "RotaryEmbedding": ["x2", "x3"],
}
SCHEMAS = {schema.name: schema for schema in peer.get_all_operator_schema() if schema.domain == "com.microsoft"}


def nodes_of(op):
    return (CASES[op](Draw(op, seed)) for seed in SEEDS)


def test_every_operator_has_cases():
    listed = (ROOT / "docs/operators.md").read_text().partition("### com.microsoft")[2]
    # Ferrule's is more exact, so test_contrib_ops.py compares it otherwise.
    assert {*CASES, "DynamicQuantizeLSTM"} == set(re.findall(r"\w+", listed))


def test_each_kernel_of_onnxruntime_is_served_or_has_its_reason():
    prose, _, listed = (ROOT / "docs/operators.md").read_text().partition("<!-- generated -->")
    served = {section.split()[0]: set(re.findall(r"\w+", section)) for section in listed.split("### ")[1:]}
    upgraded = set(re.findall(r"`(\w+)`", prose.partition("## Conformance")[0]))
    left_out = set(
        re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\|(.*?)\|", prose.partition("## Left out")[2], re.MULTILINE)))
    )
    kernels = {
        (k.domain or "ai.onnx", k.op_name) for k in peer.get_all_opkernel_def() if k.provider == "CPUExecutionProvider"
    }
    missing = {
        (domain, name) for domain, name in kernels if name not in served.get(domain, ()) and name not in upgraded
    }
    assert {name if domain in served else domain for domain, name in missing} == left_out


@pytest.mark.parametrize("op", CASES)
def test_results_are_those_of_onnxruntime(op):
    compared = 0
    for seed, node in zip(SEEDS, nodes_of(op), strict=True):
        print(seed, node.node, {name: value.shape for name, value in node.feed.items()})
        try:
            expected = run_on_onnxruntime(node.model(list(node.feed), static=True), {})
        except (peer.Fail, peer.InvalidArgument, peer.RuntimeException, peer.NotImplemented):
            continue
        for constants in ([name for name in OF_KNOWN_SHAPE.get(op, []) if name in node.feed], list(node.feed)[1:]):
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
