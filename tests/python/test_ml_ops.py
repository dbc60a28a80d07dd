"""The operators of ai.onnx.ml, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ferrule
from one_node import OneNode, assert_same, floats, ints, normal, run_on_onnxruntime, words

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Whole numbers often equal a threshold. There are more rows than go through a tree together.
FEATURES = np.where(normal(70, 4) > 1.5, np.nan, np.round(normal(70, 4) * 2)).astype(np.float32)


def ml(op, *inputs, **settings):
    return OneNode(f"ai.onnx.ml.{op}", *inputs, **settings)


def reals(*shape):
    return normal(*shape).ravel().tolist()


def forest(prefix, targets, positive=False):
    """Four full trees of depth 3, whose leaves vote for each of `targets`."""
    random = np.random.default_rng(1)
    nodes = list(itertools.product(range(4), range(15)))
    votes = [(tree, node, target) for tree, node in nodes if node >= 7 for target in targets]
    weights = random.random(len(votes)) / 4 if positive else random.standard_normal(len(votes))
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": ["LEAF" if node >= 7 else MODES[random.integers(6)] for _, node in nodes],
        "nodes_featureids": random.integers(0, 4, len(nodes)).tolist(),
        "nodes_values": random.integers(-1, 2, len(nodes)).astype(float).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": random.integers(0, 2, len(nodes)).tolist(),
        **{f"{prefix}_{name}": [vote[i] for vote in votes] for i, name in enumerate(["treeids", "nodeids", "ids"])},
        f"{prefix}_weights": weights.tolist(),
    }


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(function):
    for x, targets in [(FEATURES, 1), (FEATURES.astype(np.float64), 3)]:
        settings = forest("target", range(targets)) | {"n_targets": targets, "base_values": reals(targets)}
        ml("TreeEnsembleRegressor", x, aggregate_function=function, **settings).matches_onnxruntime()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifier(transform):
    for labels in [{"classlabels_int64s": [7, 5, 9]}, {"classlabels_strings": ["a", "b", "c"]}]:
        settings = forest("class", range(3)) | labels | {"base_values": reals(3)}
        ml("TreeEnsembleClassifier", FEATURES, outputs=2, post_transform=transform, **settings).matches_onnxruntime()


@pytest.mark.parametrize(
    ("transform", "positive", "base"),
    [("NONE", True, None), ("NONE", False, None), ("LOGISTIC", False, None), ("LOGISTIC", False, [0.3])],
)
def test_tree_classifier_that_scores_one_of_two_classes(transform, positive, base):
    settings = forest("class", [0], positive) | {"classlabels_int64s": [0, 1], "base_values": base}
    ml("TreeEnsembleClassifier", FEATURES, outputs=2, post_transform=transform, **settings).matches_onnxruntime()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0] * 60}, "cycle"),
        ({"nodes_falsenodeids": [99] * 60}, "no node 99"),
        ({"nodes_featureids": [4] * 60}, "read 5 features, but there are 4"),
        ({"target_ids": [1] * 32}, "target 1 of 1"),
        ({"nodes_nodeids": [0]}, "has 1 values, but needs 60"),
    ],
)
def test_damaged_trees_are_refused(change, message):
    with pytest.raises(ferrule.Error, match=message):
        ml("TreeEnsembleRegressor", FEATURES, n_targets=1, **forest("target", [0]) | change).run()


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    settings = {"coefficients": reals(3, 4), "intercepts": reals(3), "post_transform": transform}
    ml(
        "LinearClassifier", normal(9, 4), outputs=2, classlabels_strings=["a", "b", "c"], **settings
    ).matches_onnxruntime()
    ml("LinearClassifier", ints(1, 2, -3, 0), outputs=2, classlabels_ints=[4, 5, 6], **settings).matches_onnxruntime()
    ml("LinearRegressor", normal(9, 4), targets=3, **settings).matches_onnxruntime()


def test_probit_inverts_the_normal_distribution():
    node = ml("LinearRegressor", floats(0.5, 0.975, 1e-9)[:, None], coefficients=[1.0], post_transform="PROBIT")
    node.gives(floats(0, 1.959964, -5.997807)[:, None], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    x, common = normal(9, 4), {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2.0], "support_vectors": reals(6, 4)}
    for one_class in (0, 1):
        ml(
            "SVMRegressor", x, n_supports=6, coefficients=reals(6), rho=[0.2], one_class=one_class, **common
        ).matches_onnxruntime()
    for counts, calibrated in itertools.product([[2, 4], [1, 2, 1, 2]], [False, True]):
        classes = len(counts)
        pairs = classes * (classes - 1) // 2
        settings = {"vectors_per_class": counts, "coefficients": reals(classes - 1, 6), "rho": reals(pairs)}
        settings |= {"prob_a": [-1.5] * pairs, "prob_b": reals(pairs)} if calibrated else {}
        ml(
            "SVMClassifier", x, outputs=2, classlabels_ints=list(range(classes)), **settings, **common
        ).matches_onnxruntime()


def test_support_vector_machines_without_vectors():
    x, common = normal(9, 4), {"rho": [0.2], "kernel_params": [0.0, 0.0, 0.0]}
    ml("SVMRegressor", x, coefficients=reals(4), **common).matches_onnxruntime()
    ml(
        "SVMClassifier", x, outputs=2, classlabels_ints=[3, 4, 5], coefficients=reals(3, 4), **common
    ).matches_onnxruntime()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
def test_feature_operators(dtype):
    x = np.array([[1, -2, 3], [0, 0, 0], [4, 5, -9]], dtype)
    for node in [
        *(ml("Normalizer", x, norm=norm) for norm in ["MAX", "L1", "L2"]),
        ml("Scaler", x, offset=reals(3), scale=[1.0, 2.0, 0.5]),
        ml("Scaler", x, offset=[1.0], scale=[2.0]),
        ml("ArrayFeatureExtractor", x, ints(2, 0)),
        ml("ArrayFeatureExtractor", x[0], ints(2, 0, 1)[:, None]),
        ml("FeatureVectorizer", x, x, inputdimensions=[2, 5]),
    ]:
        node.matches_onnxruntime()
    ml("Binarizer", x, threshold=2.5).gives((x > 2.5).astype(dtype))
    ml("OneHotEncoder", x[0], cats_int64s=[3, 1]).gives(floats(0, 1, 0, 0, 1, 0).reshape(3, 2))


def test_imputer():
    ml("Imputer", FEATURES, imputed_value_floats=reals(4), replaced_value_float=np.nan).matches_onnxruntime()
    ml("Imputer", ints(1, 2, 1)[None], imputed_value_int64s=[9], replaced_value_int64=1).matches_onnxruntime()


def test_encoders():
    categories = {"cats_strings": ["a", "b"], "cats_int64s": [5, 6], "default_int64": -7, "default_string": "?"}
    ml("CategoryMapper", words("b", "z"), **categories).gives(ints(6, -7))
    ml("CategoryMapper", ints(0, 5), **categories).gives(words("?", "a"))
    node = ml(
        "LabelEncoder", floats(np.nan, -0.0, 3), keys_floats=[0.0, np.nan], values_strings=["zero", "nan"], opset=4
    )
    node.gives(words("nan", "zero", "_Unused"))
    with pytest.raises(ferrule.InvalidArgumentError, match="none of the categories"):
        ml("OneHotEncoder", words("z"), cats_strings=["a"], zeros=0).run()


def test_zip_map():
    ml("ZipMap", normal(3, 2), classlabels_strings=["a", "b"]).matches_onnxruntime()
    ml("ZipMap", normal(2), classlabels_int64s=[4, 2]).matches_onnxruntime()


@pytest.mark.parametrize(
    ("node", "key_type", "mapping"),
    [
        (
            ml("DictVectorizer", 0, string_vocabulary=["a", "b", "c"]),
            TensorProto.STRING,
            {"c": 1.5, "z": 2.0, "a": 3.0},
        ),
        (ml("DictVectorizer", 0, int64_vocabulary=[7, 3]), TensorProto.INT64, {3: 1.5}),
        (ml("CastMap", 0, cast_to="TO_INT64", map_form="DENSE", max_map=1), TensorProto.INT64, {5: 1.5, 2: -3.0}),
        (ml("CastMap", 0, cast_to="TO_FLOAT", map_form="SPARSE", max_map=4), TensorProto.INT64, {2: 1.5, 0: 3.0}),
    ],
)
def test_maps_become_tensors(node, key_type, mapping):
    model = node.model()
    map_type = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    model.graph.input[0].CopyFrom(onnx.ValueInfoProto(name="x0", type=map_type))
    results = ferrule.InferenceSession(model.SerializeToString()).run(None, {"x0": mapping})
    assert_same(results, run_on_onnxruntime(model, {"x0": mapping}), 0, 0)
