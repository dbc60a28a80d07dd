"""The withdrawn operators and forms that old files have."""

import pytest

from one_node import OneNode, ints, normal


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("Scale", {"scale": 2.5}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
    ],
)
def test_experimental_operators(op, attributes):
    OneNode(op, normal(2, 3, 6, 5), opset=8, **attributes).matches_onnxruntime()


def test_squeeze_takes_an_empty_list_of_axes_as_none():
    OneNode("Squeeze", normal(1, 3, 1), ints()).matches_onnxruntime()
