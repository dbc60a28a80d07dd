"""The test suite that ships with ONNX, and the shared models."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from one_node import OneNode
from onnx_suite import GROUPS, Case, case_folders, suite_folders

UNOPTIMIZED = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
MANUAL = (Path(__file__).parents[2] / "docs/operators.md").read_text()
FOLDERS = [folder for group in GROUPS for folder in suite_folders(group)]


def cases_named_in(text):
    patterns = re.findall(r"`(test_[\w*\[\]]+)`", text)
    return {folder.name for folder in FOLDERS if any(fnmatchcase(folder.name, pattern) for pattern in patterns)}


# The manual has the one list of these, so it cannot go stale.
REMAINING = cases_named_in(MANUAL)
NEEDING_FUSION = cases_named_in(MANUAL.partition("The twelve cases")[2])


@pytest.mark.parametrize("folder", [folder for folder in FOLDERS if folder.name not in REMAINING], ids=lambda f: f.name)
def test_case_passes_however_it_is_compiled(folder):
    case = Case(folder)
    case.check()
    case.check(UNOPTIMIZED)
    case.check(first_constant=1)
    case.check(first_constant=0)
    case.check_round_trip()


@pytest.mark.parametrize(
    "name", sorted(name for name in REMAINING - NEEDING_FUSION if not re.search("bernoulli|cast", name))
)
def test_case_listed_as_remaining_does_fail(name):
    """Bernoulli's cases are left out, since ten random bits match now and then. Those of Cast depend on ml_dtypes."""
    (folder,) = [folder for folder in FOLDERS if folder.name == name]
    case = Case(folder)
    with pytest.raises((AssertionError, ferrule.Error)):
        case.check()


@pytest.mark.parametrize(
    "folder", [folder for folder in FOLDERS if folder.name in NEEDING_FUSION], ids=lambda f: f.name
)
def test_case_passes_once_its_steps_are_fused(folder):
    Case(folder).check()


@pytest.mark.parametrize("group", ["real", "reports", "faults"])
def test_shared_models(shared, group):
    folders = case_folders(shared / "cases" / group)
    assert folders
    for case in map(Case, folders):
        print(case.name)
        case.check()
        case.check(UNOPTIMIZED)


@pytest.mark.parametrize(
    "schema",
    [
        schema
        for schema in onnx.defs.get_all_schemas()
        if schema.name not in ("Constant", "Gradient", "Scatter", "Upsample")
    ],
    ids=lambda schema: schema.name,
)
def test_every_attribute_in_the_specification_is_known(schema):
    """The first attribute that is not known is the one reported, so one that is made up must be it."""
    inputs = [np.float32(0)] * (5 if schema.domain.endswith("training") else schema.min_input)
    node = OneNode(
        f"{schema.domain}.{schema.name}", *inputs, outputs=max(schema.min_output, 1), opset=schema.since_version
    )
    for name, attribute in schema.attributes.items():
        node.node.attribute.add(name=name, type="STRING" if attribute.type.name == "STRING" else "INT")
    node.node.attribute.add(name="made_up", type="INT")
    with pytest.raises(ferrule.InvalidModelError, match="'made_up' is not an attribute"):
        node.run()
