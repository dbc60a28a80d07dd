"""The Attention operator's masks, and attention that is spelled out behind a guard against NaN."""

import itertools

import numpy as np
import pytest

import ferrule
from one_node import OneNode, assert_same, ints, normal, run_on_onnxruntime
from small_models import parse, run


def attention(queries, keys, values, visible):
    """In double precision. A query that sees no key gives zeros."""
    keys, values = (np.repeat(x, queries.shape[1] // x.shape[1], 1) for x in (keys, values))
    weights = np.exp(np.float64(queries) @ keys.swapaxes(2, 3) / np.sqrt(queries.shape[3])) * visible
    return np.float32(weights / np.maximum(weights.sum(3, keepdims=True), 1e-300) @ values)


@pytest.mark.parametrize(("queries", "counts"), [(1, [2, 70]), (3, [3, 9]), (40, [70, 51]), (4, [2, 0])])
def test_causal_queries_are_the_last_positions_of_a_static_cache(queries, counts):
    q, (k, v) = normal(2, 4, queries, 8), normal(2, 2, 2, 70, 8)
    last = np.arange(queries)[:, None] + np.reshape(counts, (2, 1, 1, 1)) - queries
    node = OneNode("Attention", q, k, v, None, None, None, ints(*counts), is_causal=1, opset=24)
    node.gives(attention(q, k, v, np.arange(70) <= last))


@pytest.mark.parametrize("queries", [1, 5, 40])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("is_boolean", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(queries, causal, is_boolean):
    q, (k, v) = normal(2, 2, queries, 8), normal(2, 2, 2, 50, 8)
    allowed = normal(2, 1, queries, 50) > 0
    allowed[0, 0, 0] = False
    allowed[1, :, :, :3] = False  # Padding on the left, which hides all from the first causal queries.
    visible = allowed & np.tri(queries, 50, dtype=bool) if causal else allowed
    mask = allowed if is_boolean else np.where(allowed, 0, -np.inf).astype(np.float32)
    OneNode("Attention", q, k, v, mask, is_causal=causal, opset=23).gives(attention(q, k, v, visible))
    weights = OneNode("Attention", q, k, v, mask, is_causal=causal, qk_matmul_output_mode=3, outputs=4, opset=23).run()[
        3
    ]
    np.testing.assert_allclose(weights.sum(3), np.broadcast_to(visible.any(3), (2, 2, queries)), atol=1e-5)


def test_nan_in_a_query_that_does_see_keys_is_not_hidden():
    q, k, v = normal(3, 1, 1, 2, 4)
    q[0, 0, :, 0] = np.nan
    (y,) = OneNode("Attention", q, k, v, np.array([[True, False], [False, False]]), opset=23).run()
    np.testing.assert_array_equal(y[0, 0], [[np.nan] * 4, [0] * 4])


def test_masked_attention_is_still_one_kernel():
    node = OneNode("Attention", *normal(3, 1, 2, 30, 8), normal(30, 30) > 0, is_causal=1, opset=23)
    session = ferrule.InferenceSession(node.model().SerializeToString(), ferrule.SessionOptions(enable_profiling=True))
    session.run(None, node.feed)
    assert "attention" in {event.kernel for event in session.engine.take_profile().events}


LONG = 3000
WHOLE = None, None, np.int32([LONG - 1]), np.int32(LONG)
HEADS = {"num_heads": 1, "kv_num_heads": 1}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Attention", (), {"is_causal": 1, "q_num_heads": 1, "kv_num_heads": 1, "softcap": 9.0, "opset": 23}),
        ("com.microsoft.MultiHeadAttention", (), {"num_heads": 1, "unidirectional": 1}),
        ("com.microsoft.GroupQueryAttention", WHOLE, {"outputs": 3, "local_window_size": 99, **HEADS}),
        ("com.microsoft.GroupQueryAttention", WHOLE, {"outputs": 3, "smooth_softmax": 1, **HEADS}),
    ],
)
@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_no_tensor_grows_with_the_square_of_the_length(op_type, inputs, attributes, level):
    node = OneNode(op_type, *normal(3, 1, LONG, 16), *inputs, **attributes)
    options = ferrule.SessionOptions(limits=ferrule.Limits(tensor_bytes=LONG * LONG // 8))
    options.graph_optimization_level = getattr(ferrule.GraphOptimizationLevel, level)
    results = ferrule.InferenceSession(node.model().SerializeToString(), options).run(None, node.feed)
    assert_same(results, run_on_onnxruntime(node.model(), node.feed), 1e-4, 1e-5)


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_what_lies_in_the_padding_of_a_static_cache_is_never_read(dtype):
    q, (k, v) = normal(1, 2, 5, 8), normal(2, 1, 2, 40, 8)
    expected = attention(q, k, v, np.arange(40) < 30)
    k[:, :, 30:] = v[:, :, 30:] = np.nan
    (y,) = OneNode("Attention", q, k, v, None, None, None, dtype([30]), opset=24).run()
    assert_same(y, expected, 1e-4, 1e-5)


def test_a_grouped_query_that_sees_no_key_gives_zeros():
    bias = normal(1, 1, 3, 3)
    bias[0, 0, 1] = -np.inf
    inputs = *normal(3, 1, 3, 16), None, None, np.int32([2]), np.int32(3), None, None, None, bias
    OneNode("com.microsoft.GroupQueryAttention", *inputs, outputs=3, num_heads=1, kv_num_heads=1).matches_onnxruntime()


@pytest.mark.parametrize(("queries", "keys"), list(itertools.product([1, 3, 60], [5, 600])))
@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize("score", [-np.inf, np.nan])
def test_a_guard_on_the_weights_lets_through_what_is_wrong_with_the_values(queries, keys, fault, score):
    model = parse("""g (float[1, 2, Q, 8] q, float[1, 2, K, 8] k, float[1, 2, K, 8] v, float[Q, K] mask) => (y)
        <float zero = {0}> {
            kt = Transpose <perm = [0, 1, 3, 2]> (k) products = MatMul (q, kt) scores = Add (products, mask)
            weights = Softmax (scores) undefined = IsNaN (weights) guarded = Where (undefined, zero, weights)
            y = MatMul (guarded, v)
        }""")
    (k, v), mask = normal(2, 1, 2, keys, 8), np.zeros((queries, keys), np.float32)
    mask[::2] = score
    v[0, 0, keys - 1, 3] = fault
    feed = {"q": normal(1, 2, queries, 8), "k": k, "v": v, "mask": mask}
    (y,) = run(model, **feed)
    assert np.isnan(y[0, 0, 0, 3])
    assert_same([y], run_on_onnxruntime(model, feed), 1e-4, 1e-5)
