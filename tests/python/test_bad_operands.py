"""A node with wrong shapes, indices or attributes is refused with an explanation, and never crashes."""

import random

import numpy as np
import pytest

import ferrule
from one_node import OneNode, floats, ints, normal, words
from onnx_suite import parts_of, single_node_examples

AWKWARD = [-(2**63), -7, -2, -1, 0, 1, 2, 3, 7, 2**63 - 1]
TYPES = [np.float32, np.float64, np.float16, np.int64, np.int32, np.uint8, bool, np.complex64]


def damaged_tensor(value, chance):
    shape = list(value.shape)
    kind = chance.randrange(5)
    if kind == 0 and value.dtype.kind in "fiub":
        with np.errstate(all="ignore"):
            return value.astype(chance.choice(TYPES))
    if kind == 1 and value.size > 0 and value.dtype.kind in "fi":
        value = value.copy()
        odd = ints(*AWKWARD) if value.dtype.kind == "i" else floats(np.nan, np.inf, -np.inf, -1, 0)
        value.flat[chance.randrange(value.size)] = chance.choice(list(odd.astype(value.dtype)))
        return value
    if kind == 2 or not shape:
        shape = shape[1:] if shape and chance.random() < 0.5 else [*shape, chance.randrange(3)]
    else:
        axis = chance.randrange(len(shape))
        shape[axis] = chance.choice([0, 1, shape[axis] + 1, max(shape[axis] - 1, 0)])
    return np.resize(value, shape) if value.size else np.full(shape, "" if value.dtype.kind == "O" else 0, value.dtype)


def damaged_attribute(value, chance):
    if isinstance(value, int):
        return chance.choice(AWKWARD)
    if chance.random() < 0.3:
        return value[1:] or value * 2
    return [chance.choice(AWKWARD) if chance.random() < 0.4 else item for item in value]


def damaged_node(case, chance):
    op, inputs, settings = parts_of(case)
    numeric = [
        name
        for name, value in settings.items()
        if name not in ("opset", "outputs") and isinstance(value[0] if isinstance(value, list) else value, int)
    ]
    places = [i for i, value in enumerate(inputs) if value is not None] + numeric
    for place in chance.sample(places, min(len(places), chance.choice([1, 1, 2]))):
        if place in numeric:
            settings[place] = damaged_attribute(settings[place], chance)
        else:
            inputs[place] = damaged_tensor(inputs[place], chance) if chance.random() < 0.95 else None
    return OneNode(op, *inputs, **settings)


@pytest.mark.parametrize("operator", single_node_examples(), ids=lambda operator: operator[1])
def test_damaged_node_runs_or_is_refused(operator):
    chance = random.Random(operator[1])
    for _ in range(60):
        node = damaged_node(chance.choice(single_node_examples()[operator]), chance)
        try:
            assert len(node.run(list(node.feed)[1:] if chance.random() < 0.5 else [])) == len(node.node.output)
        except ferrule.Error as error:
            assert type(error) is not ferrule.Error, f"an internal error on {node.node} with {node.feed}"


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (OneNode("Div", ints(1), ints(0)), "divided by zero"),
        (OneNode("Mod", ints(1), ints(0)), "divided by zero"),
        (OneNode("Pow", ints(0), ints(-1)), "negative power"),
        (OneNode("Gather", normal(3), ints(3)), "index 3 is out of range for an axis of size 3"),
        (OneNode("GatherElements", normal(2, 2), ints(0, 0, 0)[None]), "reach past axis 1"),
        (OneNode("ScatterND", normal(3), ints(-4)[None], normal(1)), "index -4 is out of range"),
        (OneNode("Cast", words("1.5x"), to=1), "cannot read '1.5x' as a number"),
        (OneNode("Cast", words("+-3"), to=1), "-3' as a number"),
        (OneNode("Pad", normal(0), ints(1, 1), mode="edge"), "no elements to pad with"),
        (OneNode("TopK", normal(3), ints(4), outputs=2), "cannot take 4 of 3"),
        (OneNode("RNN", normal(2, 1, 3), normal(1, 4, 3), normal(1, 4, 4), None, np.int32([3])), "length of 3"),
        (OneNode("RegexFullMatch", words("a"), pattern="("), "pattern is not valid"),
        (OneNode("Einsum", normal(2, 3), normal(4, 2), equation="ij,jk"), "shares its label"),
    ],
    ids=lambda value: value.node.op_type if isinstance(value, OneNode) else "",
)
def test_error_names_the_cause(node, message):
    with pytest.raises(ferrule.Error, match=message):
        node.run()
