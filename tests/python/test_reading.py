"""The ways in which an ONNX file may store tensors, order nodes and define functions."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from small_models import assert_same, floats, load, of_nodes, parse, returning, run

LOCAL = [("local", 1)]
X = np.float32([1, -2])


@pytest.mark.parametrize("code", [code for code in TensorProto.DataType.values() if code not in (0, 8)])
@pytest.mark.parametrize("size", [0, 5, 20_001])
def test_raw_and_typed_data_of_every_type(code, size):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    values = np.resize([1, 2, 4] if dtype == ml_dtypes.float8_e8m0fnu else [1, -2, 0], size).astype(dtype)
    for tensor in (numpy_helper.from_array(values, "w"), helper.make_tensor("w", code, [size], values)):
        (weight,) = run(returning(tensor))
        assert weight.dtype == dtype
        assert weight.tolist() == values.tolist()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, r"float\[3\] needs 12 bytes of data, but has 8"),
        ({"dims": [2**40], "float_data": [1]}, "but has 4"),
        ({"dims": [2**40, 2**40]}, "too (many|large)|overflow"),
        ({"dims": [-1]}, "negative"),
        ({"data_type": 99}, "99 is not"),
    ],
)
def test_a_tensor_must_hold_what_it_declares(fields, message):
    with pytest.raises(ferrule.InvalidModelError, match=f"tensor 'w': .*{message}"):
        load(returning(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})))


def sparse_model(indices):
    model = of_nodes([], {}, ["w"])
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(X, "w"), numpy_helper.from_array(indices), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    return model


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_become_dense(indices):
    assert_same(run(sparse_model(np.int64(indices))), [np.float32([[0, 1, 0], [0, 0, -2]])])


@pytest.mark.parametrize("indices", [[1, 6], [-1, 0], [[0, 3], [1, 2]], [1]])
def test_sparse_indices_are_checked(indices):
    with pytest.raises(ferrule.InvalidModelError, match="sparse tensor 'w'"):
        load(sparse_model(np.int64(indices)))


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ({"value_int": 0}, np.array(0)),
        ({"value_float": 1.5}, np.array(1.5, np.float32)),
        ({"value_ints": [1, -2]}, np.int64([1, -2])),
        ({"value_floats": [1.0, -2.0]}, X),
        ({"value_string": "é"}, np.array("é", object)),
        ({"value_strings": ["a", ""]}, np.array(["a", ""], object)),
    ],
)
def test_constant_nodes(attribute, expected):
    assert_same(run(of_nodes([helper.make_node("Constant", [], ["y"], **attribute)], {}, ["y"])), [expected])


class TestExternalData:
    WEIGHT = floats(100, 100)

    @pytest.fixture
    def path(self, tmp_path):
        (tmp_path / "model").mkdir()
        path = tmp_path / "model/model.onnx"
        onnx.save(returning(self.WEIGHT), path, save_as_external_data=True, location="weights.bin")
        return path

    @staticmethod
    def rewrite(path, **entries):
        model = onnx.load(path, load_external_data=False)
        tensor = model.graph.initializer[0]
        del tensor.external_data[:]
        for key, value in {"location": "weights.bin", **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
        path.write_bytes(model.SerializeToString())

    def test_is_read_at_any_offset(self, path):
        (path.parent / "data").mkdir()
        (path.parent / "data/odd.bin").write_bytes(b"abc" + self.WEIGHT.tobytes() + b"more")
        self.rewrite(path, location="./data/odd.bin", offset=3)
        assert_same(ferrule.InferenceSession(path).run(None, {}), [self.WEIGHT])

    def test_is_found_beside_a_relative_path(self, path, monkeypatch):
        monkeypatch.chdir(path.parent)
        assert_same(ferrule.InferenceSession(path.name).run(None, {}), [self.WEIGHT])

    def test_may_be_linked_into_a_store_along_with_the_model(self, path, tmp_path):
        (tmp_path / "blobs").mkdir()
        for number, file in enumerate(list(path.parent.iterdir())):
            file.rename(tmp_path / f"blobs/{number}")
            file.symlink_to(f"../blobs/{number}")
        assert_same(ferrule.InferenceSession(path).run(None, {}), [self.WEIGHT])

    @pytest.mark.parametrize("location", ["../outside.bin", "sub/../../outside.bin", "{outside}", "link.bin"])
    def test_cannot_leave_the_models_folder(self, path, tmp_path, location):
        outside = (path.parent / "weights.bin").rename(tmp_path / "outside.bin")
        (path.parent / "link.bin").symlink_to(outside)
        self.rewrite(path, location=location.format(outside=outside))
        with pytest.raises(ferrule.InvalidModelError, match="model's folder"):
            ferrule.InferenceSession(path)

    @pytest.mark.parametrize("entries", [{"offset": 1}, {"offset": 2**64 - 1}, {"offset": -4}, {"length": 8}])
    def test_must_lie_within_its_file(self, path, entries):
        self.rewrite(path, **entries)
        with pytest.raises(ferrule.InvalidModelError, match="tensor 'weight'"):
            ferrule.InferenceSession(path)

    def test_a_missing_file_is_named(self, path):
        with pytest.raises(ferrule.FileError, match="load the model by its path"):
            ferrule.InferenceSession(path.read_bytes())
        (path.parent / "weights.bin").unlink()
        with pytest.raises(ferrule.FileError, match=r"weights\.bin"):
            ferrule.InferenceSession(path)


def test_initializers_listed_as_inputs_are_constants_in_old_files():
    session = load(parse("g (float[2] x, float[2] w) => (y) <float[2] w = {1, 1}> { y = Add(x, w) }", 8, ir_version=3))
    assert [arg.name for arg in session.get_inputs() + session.get_overridable_initializers()] == ["x"]
    assert_same(session.run(None, {"x": X}), [X + 1])


def test_declared_output_shapes_are_only_hints():
    assert_same(run(parse("g (float[2] x) => (float[7, 7] y) { y = Neg(x) }"), x=X), [-X])


def test_the_default_domain_may_be_spelled_out():
    model = parse("g (float[2] x) => (y) { y = Neg(x) }")
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert_same(run(model, x=X), [-X])


@pytest.mark.parametrize(("outer", "inner", "factor"), [(True, True, -3), (True, False, -1), (False, True, 3)])
def test_unsorted_nodes_and_values_from_outer_scopes(outer, inner, factor):
    model = parse("""
        g (bool outer, bool inner, float[2] x) => (y) <float three = {3}> {
            y = If(outer) <
                then_branch = a () => (p) {
                    p = If(inner) <then_branch = b () => (q) { q = Mul(late, three) },
                                   else_branch = c () => (late) {}>
                },
                else_branch = d () => (p) { p = Identity(later) later = Mul(x, three) }>
            late = Neg(x)
        }""")
    assert_same(run(model, outer=outer, inner=inner, x=X), [factor * X])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(z)", r"node 'y' \(Neg\): the value 'z' is not an input"),
        ("z = Neg(x)", "the value 'y' is not an input"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("z = Neg(y) y = Add(x, z)", "depends on its own output"),
    ],
)
def test_a_broken_graph_is_explained(body, message):
    with pytest.raises(ferrule.InvalidModelError, match=message):
        load(parse(f"g (float[2] x) => (y) {{ {body} }}"))


def function(text, opset=21, overload=""):
    return f'<domain: "local", overload: "{overload}", opset_import: ["": {opset}, "local": 1]>\n{text}\n'


def test_a_file_cannot_name_a_fused_operator():
    node = "y = ferrule.Attention<body = b (float[2] v) => (w) { w = Neg(v) }>(x)"
    with pytest.raises(ferrule.InvalidModelError, match="internal to Ferrule"):
        load(parse(f"g (float[2] x) => (y) {{ {node} }}", domains=[("ferrule", 1)]))


def test_functions_pass_attributes_on_and_have_defaults():
    model = parse(
        "g (float[2] x) => (a, b, c) { a = local.Outer<slope = 0.5>(x) b = local.Outer(x) c = local.Bare(x) }"
        + function("Outer <slope> (x) => (y) { y = local.Inner<leak: float = @slope>(x) }")
        + function("Inner <leak: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @leak>(x) }")
        + function("Bare <leak> (x) => (y) { y = LeakyRelu<alpha: float = @leak>(x) }"),
        domains=LOCAL,
    )
    assert_same(run(model, x=X), [np.float32([1, -1]), np.float32([1, -0.5]), np.float32([1, -0.02])])


def test_functions_have_overloads_optional_inputs_and_opsets_of_their_own():
    model = parse(
        "g (float[2] x) => (a, b) { a = local.F:new(x) b = local.F:old(x) }"
        + function("F (x, low) => (y) { y = Clip(x, low) }", overload="new")
        + function("F (x) => (y) { y = Clip<min = 0.0>(x) }", opset=10, overload="old"),
        domains=LOCAL,
    )
    assert_same(run(model, x=X), [X, np.float32([1, 0])])


def test_subgraphs_in_functions_see_the_call():
    model = parse(
        "g (bool c, float[2] x) => (y) { y = local.F<k = 4.0>(c, x) }"
        + function("""F <k> (c, v) => (y) {
            y = If(c) <then_branch = t () => (r) { k = Constant<value_float: float = @k>() r = Mul(v, k) },
                       else_branch = e () => (r) { r = Identity(v) }>
        }"""),
        domains=LOCAL,
    )
    assert_same(run(model, c=True, x=X), [4 * X])


def test_recursive_functions_are_refused():
    text = "g (float[2] x) => (y) { y = local.A(x) }"
    text += function("A (x) => (y) { y = local.B(x) }") + function("B (x) => (y) { y = local.A(x) }")
    with pytest.raises(ferrule.InvalidModelError, match="'A' calls itself"):
        load(parse(text, domains=LOCAL))
