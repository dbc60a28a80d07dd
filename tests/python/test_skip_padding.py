"""An encoder runs on the real tokens of a padded batch, where that changes no result that counts."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from one_node import ints, normal
from small_encoders import ADDED, ATTENTIONS, MASKED_MEAN, POOLINGS, SELECTED, SPELLED_OUT, WEIGHTS, encoder
from small_models import parse, run_peer

MASKS = {
    "on the right": [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 0, 0, 0, 0]],
    "with holes": [[1, 0, 1, 1, 0], [1, 1, 0, 0, 1]],
    "on the left, and all": [[0, 0, 1, 1, 1], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0]],
    "none": [[1, 1, 1]],
}
# The first GEMM has 7 rows of the 15.
USUAL_MASK = [[1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [1, 0, 0, 0, 0]]


def feed_for(mask):
    mask = np.array(mask, np.int64)
    return {"input_ids": np.random.default_rng(0).integers(0, 30, mask.shape), "attention_mask": mask}


def checked_run(model, mask=USUAL_MASK, *, asked=False, more_inputs=(), **options):
    """Compares with ONNX Runtime. Returns whether any rows were packed, and the warnings."""
    log = []
    logger = ferrule.Logger(ferrule.Severity.VERBOSE, lambda *entry: log.append(entry))
    options = ferrule.SessionOptions(skip_padding=asked, logger=logger, **options)
    feed = feed_for(mask) | dict(more_inputs)
    expected = run_peer(model, **feed)[0]
    if asked and expected.ndim == 3:
        expected = np.where(feed["attention_mask"][..., None], expected, 0)
    actual = ferrule.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    warnings = " ".join(text for severity, text in log if severity == ferrule.Severity.WARNING)
    return any("PackRows" in text for _, text in log), warnings


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("attention", ATTENTIONS)
def test_padded_rows_come_out_as_zeros_if_asked(attention, mask):
    assert checked_run(encoder(ATTENTIONS[attention]), MASKS[mask], asked=True) == (True, "")
    assert checked_run(encoder(ATTENTIONS[attention]), MASKS[mask]) == (False, "")


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("pooling", POOLINGS)
def test_padding_that_the_graph_discards_is_skipped_unasked(pooling, mask):
    assert checked_run(encoder(pooling=POOLINGS[pooling]), MASKS[mask]) == (True, "")


@pytest.mark.parametrize(
    "parts",
    [
        {"pooling": "y = ReduceMean<keepdims = 0>(z, one)"},
        {"pooling": "y = Gather<axis = 1>(z, second)"},
        {
            "pooling": MASKED_MEAN.replace(
                "column = Unsqueeze(ones", "others = Sub(unit, ones) column = Unsqueeze(others"
            )
        },
        {"attention": SPELLED_OUT.format("masked = Identity(s)")},
        {"attention": SPELLED_OUT.format(ADDED.format("ten_thousand"))},
        {"attention": SPELLED_OUT.format(ADDED.format("lowest").replace("(ones, one_two)", "(ones, odd)"))},
        {"after": "z = Softmax<axis = 1>(h)"},
        {"after": "z = Softmax<axis = 0>(h)"},
        {"after": "z = CumSum<reverse = 1>(h, second)"},
        {"after": "bytes, scale, offset = DynamicQuantizeLinear(h) z = Mul(h, scale)"},
        {
            "after": """t = Transpose<perm = [0, 2, 1]>(h) c = Conv<pads = [1, 1]>(t, taps)
                        z = Transpose<perm = [0, 2, 1]>(c)"""
        },
    ],
    ids=range(11),
)
def test_padding_that_reaches_a_result_is_computed(parts):
    model = encoder(**{"pooling": MASKED_MEAN} | parts)
    model.graph.initializer.append(numpy_helper.from_array(ints(1, 3), "odd"))
    assert checked_run(model) == (False, "")


@pytest.mark.parametrize(
    ("sizes", "ones"),
    [
        ("1, 12", "ones = Max(given, only_last)"),
        (
            "b, s",
            """sizes = Shape(given) length = Gather(sizes, second) positions = Range(first, length, second)
               offsets = Mod(positions, eighth) is_global = Equal(offsets, first) always = Cast<to = 1>(is_global)
               ones = Max(given, always)""",
        ),
    ],
    ids=["the last", "every eighth"],
)
def test_positions_that_are_seen_in_spite_of_the_mask_are_computed(sizes, ones):
    before = f"given = Cast<to = 1>(attention_mask) {ones} x = Gather(table, input_ids)"
    assert checked_run(encoder(pooling=MASKED_MEAN, sizes=sizes, before=before), [[1] * 3 + [0] * 9]) == (False, "")


def test_a_graph_may_truncate_its_input():
    before = """ids = Slice(input_ids, nil, ten, one) short = Slice(attention_mask, nil, ten, one)
                ones = Cast<to = 1>(short) x = Gather(table, ids)"""
    assert checked_run(encoder(pooling=MASKED_MEAN, before=before), [[1] * 3 + [0] * 9]) == (False, "")


def test_two_tokens_are_enough_to_tell_that_attention_is_unmasked():
    model = encoder(SPELLED_OUT.format("masked = Identity(s)"), pooling=MASKED_MEAN, sizes="1, 2")
    assert checked_run(model, [[1, 0]]) == (False, "")


def test_a_second_mask_may_hide_all_the_keys_of_a_query():
    attention = SPELLED_OUT.format("biased = Add(s, bias)" + SELECTED.replace("lowest, s", "lowest, biased"))
    inputs = "int64[b, 5] input_ids, int64[b, 5] attention_mask, float[b, 1, 5, 5] bias"
    bias = np.zeros((3, 1, 5, 5), np.float32)
    bias[:, :, 1] = WEIGHTS["lowest"]
    assert checked_run(encoder(attention, pooling=MASKED_MEAN, inputs=inputs), more_inputs={"bias": bias})[0] is False


@pytest.mark.parametrize("length", [1, 5])
def test_another_axis_is_not_taken_for_the_tokens(length):
    days = "d = MatMul(week, w) e = Tanh(d) f = MatMul(e, u) day = Gather<axis = 1>(f, first) y = Add(mean, day)"
    inputs = "int64[b, s] input_ids, int64[b, s] attention_mask, float[b, 7, 8] week"
    model = encoder(pooling=MASKED_MEAN.replace("y =", "mean =") + days, inputs=inputs)
    assert checked_run(model, [[1] * length] * 2, more_inputs={"week": normal(2, 7, 8)}) == (True, "")


@pytest.mark.parametrize(
    ("declared", "given"),
    [("int64[?, ?]", {"token_type_ids": np.zeros((0, 0), np.int64)}), ("optional(int64[b, s])", {})],
)
def test_an_input_that_does_not_meet_the_mask_may_have_any_shape(declared, given):
    inputs = f"int64[b, s] input_ids, int64[b, s] attention_mask, {declared} token_type_ids"
    assert checked_run(encoder(pooling=MASKED_MEAN, inputs=inputs), more_inputs=given) == (True, "")


def test_the_mask_may_cover_a_prefix_of_embeddings():
    inputs = "int64[b, 3] input_ids, int64[b, 5] attention_mask, float[b, 2, 8] image"
    before = "ones = Cast<to = 1>(attention_mask) text = Gather(table, input_ids) x = Concat<axis = 1>(image, text)"
    given = {"input_ids": np.arange(9).reshape(3, 3), "image": normal(3, 2, 8)}
    assert checked_run(encoder(pooling=MASKED_MEAN, inputs=inputs, before=before), more_inputs=given) == (True, "")


def test_the_node_that_reads_padding_is_named():
    _, warnings = checked_run(encoder(after="z = Softmax<axis = 1>(h)"), asked=True)
    assert "(Softmax) may read padded tokens" in warnings


@pytest.mark.parametrize(
    "attention",
    [
        SPELLED_OUT.format(ADDED.format("ten_thousand")),
        """small = Cast<to = 6>(attention_mask)
           attended = com.microsoft.Attention<num_heads = 2>(x, qkv, qkv_bias, small)""",
    ],
    ids=["spelled out", "com.microsoft"],
)
def test_the_penalty_of_older_exports_hides_keys_if_asked(attention):
    assert checked_run(encoder(attention), asked=True) == (True, "")


@pytest.mark.parametrize("sizes", ["3, 5", "b, 5", "?, ?"])
def test_sizes_may_be_fixed_or_nameless(sizes):
    assert checked_run(encoder(sizes=sizes), asked=True) == (True, "")


def test_it_is_obeyed_without_optimizations():
    level = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert checked_run(encoder(), asked=True, graph_optimization_level=level) == (True, "")


@pytest.mark.parametrize("single", ["input_ids", "attention_mask"])
def test_one_input_may_serve_the_whole_batch(single):
    model, feed = encoder(pooling=MASKED_MEAN, sizes="?, ?"), feed_for(USUAL_MASK)
    feed[single] = feed[single][:1]
    actual = ferrule.InferenceSession(model.SerializeToString()).run(None, feed)[0]
    np.testing.assert_allclose(actual, run_peer(model, **feed)[0], rtol=1e-4, atol=1e-4)


def test_a_batch_may_be_empty():
    session = ferrule.InferenceSession(encoder().SerializeToString(), ferrule.SessionOptions(skip_padding=True))
    assert session.run(None, feed_for(np.zeros((0, 5))))[0].shape == (0, 5, 8)


def test_gemms_have_a_row_for_each_real_token(cli, tmp_path):
    onnx.save(encoder(), tmp_path / "in.onnx")
    np.savez(tmp_path / "feed.npz", **feed_for(USUAL_MASK))
    cli.run("profile", "in.onnx", "feed.npz", "--skip-padding", "--runs", 1, "--trace", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["flops"] / (2 * 8 * 8) for event in events if event["cat"] == "gemm"] == [7, 7]


def test_a_model_without_a_mask_is_refused():
    model = parse("g (float[b, s] x) => (y) { y = Relu(x) }")
    with pytest.raises(ferrule.Error, match="'mask' in its name, but the inputs are 'x'"):
        ferrule.InferenceSession(model.SerializeToString(), ferrule.SessionOptions(skip_padding=True))
