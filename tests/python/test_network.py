"""Networks that are built in code."""

import numpy as np
import onnx
import pytest

import ferrule
from small_models import assert_same, floats, parse, run_peer


def test_every_layer_means_what_onnxruntime_makes_of_the_saved_model(tmp_path):
    network = ferrule.Network()

    def weights(*shape):
        return network.add_constant(floats(*shape))

    image = network.add_input("image", np.float32, [-1, 4, 9, 9])
    x = network.add_convolution(image, weights(6, 2, 3, 3), weights(6), strides=[2, 1], padding=[1, 0], groups=2)
    assert x.dims == (-1, 6, 5, 7)
    x = network.add_batch_normalization(x, weights(6), weights(6), weights(6), network.add_constant(floats(6) ** 2 + 1))
    pools = [network.add_pooling(x, kind, [2, 2], strides=[2, 2], padding=[0, 0, 1, 1]) for kind in ("max", "average")]
    x = network.add_reshape(network.add_concat(pools, axis=1), [0, -1])
    assert (x.dims, x.dtype) == ((-1, 144), np.float32)
    x = network.add_layer_normalization(network.add_matrix_product(x, weights(144, 5)), weights(5), epsilon=0.1)
    network.mark_output(network.add_softmax(x), "probabilities")
    for kind in ("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "elu", "softplus", "hard_swish"):
        network.mark_output(network.add_activation(x, kind), kind)
    for kind in ("add", "subtract", "multiply", "divide", "power", "min", "max"):
        network.mark_output(network.add_elementwise(network.tensor("sigmoid"), weights(5), kind), kind)
    network.mark_output(network.add_operator("TopK", [x, network.add_constant([2])], {"largest": False}, 2)[1], "top")
    assert (network.num_inputs, network.num_outputs) == (1, 18)

    network.save(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    feed = {"image": floats(3, 4, 9, 9)}
    session = ferrule.InferenceSession(network)
    assert_same(session.run(None, feed), run_peer(tmp_path / "model.onnx", **feed), 1e-4)

    sigmoid, relu, silu, difference = session.run(["sigmoid", "relu", "silu", "subtract"], feed)
    assert_same(difference, sigmoid - floats(5))
    assert_same(np.maximum(silu, 0), relu * sigmoid)


def test_numpy_scalars_serve_as_attributes():
    network = ferrule.Network()
    x = network.add_input("x", np.float32, [2, 3])
    (flat,) = network.add_operator("Flatten", [x], {"axis": np.int32(2)})
    network.mark_output(network.add_operator("LeakyRelu", [flat], {"alpha": np.float32(0.5)})[0])
    results = ferrule.InferenceSession(network).run(None, {"x": np.full((2, 3), -2, np.float32)})
    assert_same(results, [np.full((6, 1), -1, np.float32)])


def test_equal_tensors_cannot_be_taken_for_different_keys():
    network = ferrule.Network()
    x = network.add_input("x", np.float32, [1])
    assert x == network.input(0)
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


def test_a_wrong_call_says_so_and_changes_nothing():
    network, other = ferrule.Network(), ferrule.Network()
    x = network.add_input("x", np.float32, [None, 3])
    for call, message in [
        (lambda: network.add_matrix_product(x, network.add_constant(floats(4, 2))), r"\(MatMul\).*\[4,2\]"),
        (lambda: network.add_elementwise(x, network.add_constant([1, 2, 3]), "add"), "int64"),
        (lambda: network.add_operator("Relu", [x], {"slope": 1}), "'slope' is not an attribute"),
        (lambda: network.add_operator("Add", [x]), "input 1 is missing"),
        (lambda: network.add_activation(x, "rectified"), "one of: relu, "),
        (lambda: network.add_activation(x, "relu", 0.1), "Relu has no alpha"),
        (lambda: network.add_input("x", np.float32, [1]), "named 'x' already"),
        (lambda: other.add_softmax(x), "belongs to another network"),
        (lambda: other.mark_output(x), "belongs to another network"),
        (lambda: network.output(0), "no output 0"),
        (lambda: ferrule.Builder().build(network), "has no output"),
    ]:
        with pytest.raises(ferrule.InvalidArgumentError, match=message):
            call()
    with pytest.raises(ferrule.UnsupportedError, match=r"mine\.Twist"):
        network.add_operator("mine.Twist", [x])
    network.mark_output(network.add_activation(x, "leaky_relu", 0.5))
    assert_same(ferrule.InferenceSession(network).run(None, {"x": [[-2, 0, 2]]}), [np.float32([[-1, 0, 2]])])


def test_a_parsed_model_can_be_renamed_cut_and_extended(tmp_path):
    model = parse("""g (float[N, 2] x, float[2] bias) => (float[N, 2] y) <float[2] bias = {1, 2}> {
        same = Identity(x) shifted = Add(same, bias) y = Neg(shifted) }""")
    model.metadata_props.add(key="author", value="nobody")
    network = ferrule.Network.from_bytes(model.SerializeToString())
    assert network.tensor("same").dims == (-1, 2)
    network.input(0).name = "features"
    network.unmark_output(network.output(0))
    scale = network.add_input("scale", np.float32, [])
    network.mark_output(network.add_elementwise(network.tensor("shifted"), scale, "multiply"), "scaled")
    network.set_metadata("cut", "yes")
    network.save(tmp_path / "model.onnx")
    for source in (network, tmp_path / "model.onnx", ferrule.Builder().build(network)):
        session = ferrule.InferenceSession(source)
        assert [(arg.name, arg.shape) for arg in session.get_inputs()] == [("features", ["N", 2]), ("scale", [])]
        assert session.get_modelmeta().custom_metadata_map == {"author": "nobody", "cut": "yes"}
        assert_same(session.run(None, {"features": [[1, 1]], "scale": 3}), [np.float32([[6, 9]])])


def test_a_tensor_keeps_its_network_alive_and_a_constant_is_copied():
    network, values = ferrule.Network(), np.float32([1, 2])
    constant = network.add_constant(values)
    values[:] = 0
    network.mark_output(constant, "kept")
    assert_same(ferrule.InferenceSession(network).run(None, {}), [np.float32([1, 2])])
    del network
    assert (constant.name, constant.dims) == ("kept", (2,))
