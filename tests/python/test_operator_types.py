"""Every operator on every element type that its schema allows.

An example of the operator is run in its own types, which the conformance suite covers, and again with one type
parameter replaced. The same values go into both runs, so the results may differ only by rounding.
"""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import ferrule
from one_node import OneNode, assert_same, floats, ints, normal
from onnx_suite import parts_of, single_node_examples

# These take their types from attributes, or give results that are not comparable between types.
NOT_SWEPT = {"Bernoulli", "BitCast", "BitwiseNot", "Cast", "CastLike", "LabelEncoder", "TfIdfVectorizer", "Unpack"}
QUANTIZED = [np.uint8([[[2, 3]]]), np.float32(1), np.uint8(1)]
EXTRA_EXAMPLES = {
    "QLinearConv": [*QUANTIZED, *QUANTIZED, *QUANTIZED[1:]],
    "QLinearMatMul": [*QUANTIZED, np.uint8([[2], [3]]), *QUANTIZED[1:], *QUANTIZED[1:]],
    "ReduceProd": [normal(2, 3)],
    "GlobalLpPool": [normal(1, 2, 3)],
    "Mod": [floats(7, 9), floats(2, 5), {"fmod": 1}],
    "MaxRoiPool": [normal(1, 2, 5, 5), floats(0, 0, 1, 4, 3)[None], {"pooled_shape": [2, 2]}],
    "Gemm": [normal(2, 3), normal(3, 2), normal(2), {"alpha": 2.0}],
    "GridSample": [normal(1, 2, 3, 3), normal(1, 2, 2, 2), {"mode": "nearest"}],
    "Pad": [normal(2, 3), ints(1, 0, 0, 2), floats(1).reshape(()), ints(0, 1)],
    "Range": [np.float32(1), np.float32(9), np.float32(2)],
    "Resize": [normal(1, 2, 3), floats(), floats(1, 2, 2)],
    "ScatterElements": [normal(3), ints(2, 0), normal(2)],
    "ScatterND": [normal(3), ints(2, 0)[:, None], normal(2)],
    "QuantizeLinear": [floats(0, 2, 1), np.float32(2), np.uint8(0)],
    "DequantizeLinear": [np.array([0, 1], np.uint8), np.float32(2), np.uint8(0)],
}


def example_of(schema):
    if schema.name in EXTRA_EXAMPLES:
        inputs = EXTRA_EXAMPLES[schema.name]
        settings = inputs[-1] if isinstance(inputs[-1], dict) else {}
        inputs = [np.asarray(value) for value in inputs if value is not settings]
        return schema.name, inputs, settings | {"opset": schema.since_version}
    cases = single_node_examples().get((schema.domain, schema.name), [])
    usable = [case for case in cases if all(v.size > 0 and v.dtype.kind in "fiub" for v in case.data[0][0].values())]
    return parts_of(usable[0]) if usable else None


def dtype_of(type_name):
    element = type_name.removeprefix("tensor(").removesuffix(")")
    return onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element.upper()))


def is_integer(dtype):
    return "int" in dtype.name


def convert(values, dtype):
    """Values of `dtype` that are near `values`, and that their own type holds too."""
    if dtype.kind == "O":
        return np.vectorize(lambda value: f"{value:020.9f}" if value else "", otypes=[object])(abs(values))
    if is_integer(dtype):
        limits = ml_dtypes.iinfo(dtype)
        if not is_integer(values.dtype):
            values = np.nan_to_num(np.round(abs(values.astype(np.float64)))) + 1
        values = np.clip(values.astype(np.float64), max(limits.min, -100), min(limits.max, 100))
    with np.errstate(all="ignore"):
        return values.astype(dtype)


def as_real(values):
    if values.dtype.kind == "O":
        return np.vectorize(lambda text: float(text or 0), otypes=[np.float64])(values)
    return (values.real if values.dtype.kind == "c" else values).astype(np.float64)


def assert_same_up_to_type(actual, expected, dtype):
    assert actual.shape == expected.shape
    wanted = as_real(expected)
    if is_integer(actual.dtype):
        limits = ml_dtypes.iinfo(actual.dtype)
        fits = (wanted >= limits.min) & (wanted <= limits.max)
        rounded = not is_integer(expected.dtype) or not is_integer(dtype)
        np.testing.assert_allclose(as_real(actual)[fits], wanted[fits], rtol=0, atol=1 if rounded else 0)
    elif actual.dtype == bool:
        np.testing.assert_array_equal(actual, wanted != 0)
    else:
        types = [t for t in (actual.dtype, expected.dtype, np.dtype(np.float32)) if "float" in t.name]
        precision = 8 * max(float(ml_dtypes.finfo(t).eps) for t in types)
        scale = np.max(abs(wanted), where=np.isfinite(wanted), initial=0)
        np.testing.assert_allclose(as_real(actual), wanted, rtol=precision, atol=precision * scale)


def parameter_at(formals, index):
    return formals[min(index, len(formals) - 1)].type_str


SCHEMAS = [
    schema
    for schema in onnx.defs.get_all_schemas()
    if not schema.deprecated and schema.inputs and schema.name not in NOT_SWEPT and example_of(schema)
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.name)
def test_operator_takes_every_type(schema):
    op, inputs, settings = example_of(schema)
    for constraint in schema.type_constraints:
        parameter = constraint.type_param_str
        bound = [i for i, x in enumerate(inputs) if x is not None and parameter_at(schema.inputs, i) == parameter]
        for type_name in (name for name in constraint.allowed_type_strs if bound and name.startswith("tensor")):
            if (schema.name, type_name) == ("Col2Im", "tensor(string)"):
                continue
            print(parameter, type_name)
            dtype = dtype_of(type_name)
            changed, restored = list(inputs), list(inputs)
            for i in bound:
                changed[i] = convert(inputs[i], dtype)
                restored[i] = as_real(changed[i]).astype(inputs[i].dtype)
            results = zip(
                OneNode(op, *changed, **settings).run(), OneNode(op, *restored, **settings).run(), strict=True
            )
            for i, (actual, expected) in enumerate(results):
                assert parameter_at(schema.outputs, i) != parameter or actual.dtype == dtype
                assert_same_up_to_type(actual, expected, dtype)


CASTABLE = [dtype_of(name) for name in onnx.defs.get_schema("Cast").type_constraints[0].allowed_type_strs]


@pytest.mark.parametrize("source", CASTABLE, ids=str)
def test_cast_keeps_one_between_all_types(source):
    def one(dtype):
        return np.array(["1"], object) if dtype.kind == "O" else floats(1).astype(dtype)

    for target in CASTABLE:
        OneNode("Cast", one(source), to=onnx.helper.np_dtype_to_tensor_dtype(target), opset=25).gives(one(target))
        OneNode("CastLike", one(source), one(target), opset=25).gives(one(target))


def test_bit_operators_on_every_integer():
    for sign, bits in itertools.product("iu", (1, 2, 4, 8)):
        x = ints(0, 1, -2, 77).astype(f"{sign}{bits}")
        other = np.dtype(f"{'u' if sign == 'i' else 'i'}{bits}")
        OneNode("BitwiseNot", x).gives(~x)
        OneNode("BitCast", x, to=onnx.helper.np_dtype_to_tensor_dtype(other), opset=26).gives(x.view(other))


@pytest.mark.parametrize(
    "dtype", [*map(np.dtype, [np.int64, np.uint8, bool, np.complex64, object, np.float16])], ids=str
)
def test_data_dependent_shapes_on_every_kind_of_type(dtype):
    x = convert(ints(1, 0, 0, 1), dtype)
    OneNode("NonZero", x).gives(ints(0, 3)[None])
    OneNode("Unique", x, outputs=4).gives(x[[1, 0]], ints(1, 0), ints(1, 0, 0, 1), ints(2, 2))


@pytest.mark.parametrize("dtype", [*CASTABLE, np.dtype(np.complex128)], ids=str)
def test_sequences_carry_every_type(dtype):
    x = convert(ints(1, 2, 1), dtype)
    node = OneNode("SplitToSequence", x, ints(1, 2))
    node.gives([x[:1], x[1:]])
    model = node.model()
    model.graph.node.extend(
        [
            onnx.helper.make_node("SequenceInsert", ["y0", "x0"], ["longer"]),
            onnx.helper.make_node("ConcatFromSequence", ["longer"], ["joined"], axis=0),
        ]
    )
    model.graph.output[0].name = "joined"
    assert_same(ferrule.InferenceSession(model.SerializeToString()).run(None, node.feed), [np.tile(x, 2)], 0, 0)
