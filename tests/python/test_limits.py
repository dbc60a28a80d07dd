"""What a model may ask for is bounded, and each bound can be moved."""

import io
import threading
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import ferrule
from one_node import OneNode, ints, normal, words
from small_models import load, of_nodes, parse

X = {"x": np.float32([1, -2])}


def limited(model, **limits):
    return load(model, ferrule.SessionOptions(limits=ferrule.Limits(**limits), enable_profiling=True))


def nested_calls(depth, calls_in_each=1):
    def function(level):
        callee = f"local.F{level + 1}" if level < depth - 1 else "Neg"
        body = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(calls_in_each))
        return (
            f'<domain: "local", opset_import: ["": 21, "local": 1]>\nF{level} (v0) => (v{calls_in_each}) {{ {body} }}\n'
        )

    functions = "".join(map(function, range(depth)))
    return parse("g (float[2] x) => (y) { y = local.F0(x) }" + functions, domains=[("local", 1)])


def nested_loops(depth):
    """Built from the outside in: protobuf cannot copy a message this deep."""
    model = of_nodes([], X, ["y0"], initializers=[numpy_helper.from_array(np.int64(1), "once")])
    graph = model.graph
    for level in range(depth):
        graph.node.append(helper.make_node("Loop", ["once", "", "x"], [f"y{level}"]))
        graph = graph.node[0].attribute.add(name="body", type="GRAPH").g
        graph.input.extend(onnx.ValueInfoProto(name=f"{name}{level}") for name in ("trip", "go", "carried"))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in (f"go{level}", f"y{level + 1}"))
    graph.node.append(helper.make_node("Neg", ["x"], [f"y{depth}"]))
    return model


def on_a_small_stack(action):
    results, usual = [], threading.stack_size(1 << 20)
    thread = threading.Thread(target=lambda: results.append(action()))
    thread.start()
    threading.stack_size(usual)
    thread.join()
    return results[0]


def test_nesting():
    with pytest.raises(ferrule.UnsupportedError, match="limit 'nesting', 100"):
        load(nested_calls(101))
    assert limited(nested_calls(101), nesting=101).run(None, X)[0].tolist() == [-1, 2]
    with pytest.raises(ferrule.UnsupportedError, match="limit 'nesting', 3"):
        limited(nested_loops(4), nesting=3)


def test_the_deepest_nesting_fits_a_small_stack():
    assert on_a_small_stack(lambda: load(nested_loops(100)).run(None, X))[0].tolist() == [-1, 2]


def test_a_long_chain_needs_no_stack():
    names = ["x", *(f"v{i}" for i in range(20_000))]
    nodes = [helper.make_node("Neg", [before], [after]) for before, after in pairwise(names)]
    model = of_nodes(nodes[::-1], X, names[-1:])
    assert on_a_small_stack(lambda: load(model).run(None, X))[0].tolist() == [1, -2]


def test_inlined_nodes():
    assert limited(nested_calls(8, 2), inlined_nodes=510).run(None, X)[0].tolist() == [1, -2]
    with pytest.raises(ferrule.UnsupportedError, match="limit 'inlined_nodes', 509"):
        limited(nested_calls(8, 2), inlined_nodes=509)


@pytest.mark.parametrize("constants", [[], ["x1"]], ids=["in the run", "in the build"])
def test_rank(constants):
    node = OneNode("Unsqueeze", np.float32(1), ints(*range(65)))
    model = node.model(constants)
    model.graph.node.append(helper.make_node("ReduceSum", ["y0"], ["sum"], keepdims=0))
    model.graph.output[0].name = "sum"
    feed = {name: value for name, value in node.feed.items() if name not in constants}
    with pytest.raises(ferrule.UnsupportedError, match="65 axes, but the limit 'rank' is 64"):
        load(model).run(None, feed)
    assert limited(model, rank=65).run(None, feed) == [1]


@pytest.mark.parametrize("constants", [[], ["x0"]], ids=["in the run", "in the build"])
@pytest.mark.parametrize("shape", [(1 << 19, 1 << 19), (0, 1 << 38)])
def test_a_terabyte_is_refused(shape, constants):
    with pytest.raises(ferrule.OutOfMemoryError, match="1099511627776 bytes, but the limit 'tensor_bytes'"):
        OneNode("ConstantOfShape", ints(*shape)).run(constants)


def test_a_session_works_after_a_refusal():
    session = limited(OneNode("ConstantOfShape", ints(1)).model(), tensor_bytes=4000)
    with pytest.raises(ferrule.OutOfMemoryError, match=r"ConstantOfShape.*float\[1001\]"):
        session.run(None, {"x0": ints(1001)})
    assert session.run(None, {"x0": ints(1000)})[0].shape == (1000,)


def doubling(element_type, step):
    return parse(
        f"""g ({element_type}[N] x) => (y) <int64 trips = {{60}}> {{
              y = Loop(trips, "", x) <body = b (i, go, {element_type}[?] v) => (go, w) {{ w = {step}(v, v) }}>
            }}"""
    )


def sparse_zeros(count):
    model = of_nodes([], {}, ["w"])
    values, indices = numpy_helper.from_array(np.float32([]), "w"), numpy_helper.from_array(ints())
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [count]))
    return model


def black_png(size):
    Image.new("RGB", (size, size)).save(file := io.BytesIO(), "png")
    return np.frombuffer(file.getvalue(), np.uint8)


MANY_TAPS = OneNode("GridSample", normal(*[1] * 22), normal(*[1] * 21, 20), mode="cubic", padding_mode="border")


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        (doubling("float", "Concat<axis = 0>"), X),
        (doubling("string", "StringConcat"), {"x": words("ab")}),
        (parse("g (bool[?, ?, ?] x) => (y) { y = NonZero(x) }"), {"x": np.ones((20, 20, 20), bool)}),
        (sparse_zeros(1 << 20), {}),
        (parse("g (uint8[?] x) => (y) { y = ImageDecoder(x) }"), {"x": black_png(200)}),
        (MANY_TAPS.model(), MANY_TAPS.feed),
    ],
    ids=["a carried value", "text", "a shape that depends on data", "a sparse weight", "a picture", "taps"],
)
def test_tensor_bytes_hold_for(model, feed):
    with pytest.raises(ferrule.OutOfMemoryError, match="limit 'tensor_bytes' is 100000"):
        limited(model, tensor_bytes=100_000).run(None, feed)


@pytest.mark.parametrize(("folded_bytes", "left_to_the_run"), [(8000, 0), (7000, 1), (0, 2)])
def test_what_folding_may_not_add_is_left_to_the_run(folded_bytes, left_to_the_run):
    model = parse(
        """g (float[1] x) => (y) <float one = {1}, float two = {2}, float end = {1001}, float later = {1002}> {
             a = Range(one, end, one)
             b = Range(two, later, one)
             y = Sum(x, a, b)
           }"""
    )
    session = limited(model, folded_bytes=folded_bytes)
    np.testing.assert_array_equal(session.run(None, {"x": [0]})[0], np.arange(3, 2003, 2))
    assert sum(node.op_type == "Range" for node in session.engine.placement()) == left_to_the_run


def test_a_limit_is_a_count():
    with pytest.raises(ferrule.InvalidArgumentError, match="rank cannot be -1"):
        limited(nested_calls(1), rank=-1)
