"""Test cases in ONNX's layout: a folder with model.onnx and test_data_set_*/{input,output}_N.pb."""

import functools
import json
import tempfile
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import ferrule
from one_node import assert_same

CACHE = Path(__file__).parents[2] / ".cache"
GROUPS = ["node", "simple", "pytorch-converted", "pytorch-operator"]
READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def case_folders(parent):
    return sorted(model.parent for model in parent.glob("*/model.onnx"))


def write_values(folder, prefix, values, infos):
    writers = {"sequence_type": numpy_helper.from_list, "optional_type": numpy_helper.from_optional}
    for i, (value, info) in enumerate(zip(values, infos, strict=True)):
        convert = writers.get(info.type.WhichOneof("value"), lambda array: numpy_helper.from_array(np.asarray(array)))
        message = value if isinstance(value, onnx.TensorProto) else convert(value)
        (folder / f"{prefix}_{i}.pb").write_bytes(message.SerializeToString())


def write_node_cases(target):
    """ONNX ships the programs that make these, and not the files."""
    CACHE.mkdir(exist_ok=True)
    root = Path(tempfile.mkdtemp(dir=CACHE))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        for index, (inputs, outputs) in enumerate(case.data_sets):
            data = root / case.name / f"test_data_set_{index}"
            data.mkdir(parents=True, exist_ok=True)
            write_values(data, "input", inputs, case.model.graph.input)
            write_values(data, "output", outputs, case.model.graph.output)
        (root / case.name / "model.onnx").write_bytes(case.model.SerializeToString())
        (root / case.name / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    root.rename(target)


def suite_folders(group):
    """The cases of one of the GROUPS. All but the first come from an older release, which `make test` fetches."""
    if group != "node":
        return case_folders(CACHE / "older-onnx/onnx/backend/test/data" / group)
    folder = CACHE / f"onnx-{onnx.__version__}-ml_dtypes-{ml_dtypes.__version__}"
    if not folder.exists():
        write_node_cases(folder)
    return case_folders(folder)


def read_values(folder, prefix, infos):
    readers = [READERS[info.type.WhichOneof("value") or "tensor_type"] for info in infos]
    return [
        convert(message.FromString((folder / f"{prefix}_{i}.pb").read_bytes()))
        for i, (message, convert) in enumerate(readers)
    ]


class Case:
    def __init__(self, folder):
        self.name = folder.name
        self.model = onnx.load(folder / "model.onnx")
        limits = json.loads((folder / "data.json").read_text()) if (folder / "data.json").exists() else {}
        self.rtol, self.atol = limits.get("rtol", 1e-3), limits.get("atol", 1e-7)
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [info for info in graph.input if info.name not in weights]
        self.data = [
            (
                dict(zip([info.name for info in inputs], read_values(data, "input", inputs), strict=True)),
                read_values(data, "output", graph.output),
            )
            for data in sorted(folder.glob("test_data_set_*"))
        ]
        assert self.data

    def check(self, level=ferrule.GraphOptimizationLevel.ORT_ENABLE_ALL, first_constant=None, device="cpu"):
        """Runs the case. The tensors among the inputs become weights from position `first_constant` on."""
        options = ferrule.SessionOptions(placement=ferrule.Placement(least_bytes=0))
        options.graph_optimization_level = level
        for feed, expected in self.data:
            names = [] if first_constant is None else list(feed)[first_constant:]
            constants = {name: feed[name] for name in names if isinstance(feed[name], np.ndarray)}
            session = ferrule.InferenceSession(self.with_constants(constants).SerializeToString(), options, [device])
            results = session.run(None, {name: value for name, value in feed.items() if name not in constants})
            assert len(results) == len(expected)
            for result, wanted in zip(results, expected, strict=True):
                # ONNX's own runner allows bfloat16 two units in its last place.
                is_bfloat16 = isinstance(wanted, np.ndarray) and wanted.dtype.name == "bfloat16"
                assert_same(result, wanted, max(self.rtol, 2**-6) if is_bfloat16 else self.rtol, self.atol)

    def check_round_trip(self, load=lambda network: ferrule.InferenceSession(ferrule.Builder().build(network))):
        """An engine file has the model's inputs, outputs and metadata, and gives the very same bits."""
        original = ferrule.InferenceSession(self.model.SerializeToString())
        loaded = load(ferrule.Network.from_bytes(self.model.SerializeToString()))
        assert (loaded.get_inputs(), loaded.get_outputs()) == (original.get_inputs(), original.get_outputs())
        assert loaded.get_modelmeta() == original.get_modelmeta()
        for feed, _ in self.data:
            for got, wanted in zip(loaded.run(None, feed), original.run(None, feed), strict=True):
                if isinstance(wanted, np.ndarray) and wanted.dtype != object:
                    assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
                else:
                    np.testing.assert_equal(got, wanted)

    def with_constants(self, constants):
        if not constants:
            return self.model
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        for info in [info for info in model.graph.input if info.name in constants]:
            model.graph.input.remove(info)
            model.graph.initializer.append(numpy_helper.from_array(constants[info.name], info.name))
        return model


@functools.cache
def single_node_examples():
    """For each domain and operator, the suite's cases of that node alone, at its newest version, on plain tensors."""
    examples = {}
    for case in map(Case, suite_folders("node")):
        node = case.model.graph.node[0]
        values = [*case.data[0][0].values(), *case.data[0][1]]
        if len(case.model.graph.node) > 1 or not all(isinstance(value, np.ndarray) for value in values):
            continue
        version = next(opset.version for opset in case.model.opset_import if opset.domain == node.domain)
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if not has_subgraph and version >= onnx.defs.get_schema(node.op_type, domain=node.domain).since_version:
            examples.setdefault((node.domain, node.op_type), []).append(case)
    return examples


def parts_of(case):
    """The operator, inputs and keyword arguments with which OneNode builds a case of a single node."""
    node = case.model.graph.node[0]
    settings = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    settings["opset"] = onnx.defs.get_schema(node.op_type, domain=node.domain).since_version
    settings["outputs"] = len(node.output)
    return f"{node.domain}.{node.op_type}", [case.data[0][0].get(name) for name in node.input], settings
