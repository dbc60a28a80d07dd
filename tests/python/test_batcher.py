"""A Batcher joins requests only where that changes no answer."""

import concurrent.futures

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from one_node import ints, normal
from small_encoders import ADDED, ATTENTIONS, MASKED_MEAN, POOLINGS, SPELLED_OUT, encoder
from small_models import arithmetic, endless, parse

CONSTANTS = {
    "w": normal(4, 4),
    "tall": normal(100, 4),
    "kernel": normal(2, 1, 1, 1),
    "gates": normal(1, 8, 4),
    "recurrent": normal(1, 8, 2),
    "scales": np.float32([1, 1, 2, 2]),
    "by_channel": np.float32([0.1, 0.2, 0.3, 0.4]),
    "zero": np.int64(0),
    "unit": np.int64(1),
    "nil": ints(0),
    "one": ints(1),
    "two": ints(2),
    "last": ints(-1),
    "lowest": ints(-(2**62)),
    "image": ints(-1, 1, 2, 2),
    "pairs": ints(-1, 2),
    "columns": ints(4, -1),
    "rows": ints(-1, 4),
    "sides": ints(0, 1, 0, 1),
    "shift": ints(1, 0, -1, 0),
}
BATCH_SIZE = "s = Shape(x) n = Gather(s, zero)"
PLACES = f"{BATCH_SIZE} r = Range(zero, n, unit)"
INDEPENDENT = {
    "layers": "h = MatMul(x, w) r = Relu(h) y = Softmax(r)",
    "rows that are split": "p = Reshape(x, pairs) q = Softmax(p) y = Reshape(q, rows)",
    "transposed": "t = Transpose(x) h = MatMul(w, t) y = Transpose(h)",
    "image": 'i = Reshape(x, image) c = Conv(i, kernel) r = Resize(c, "", scales) y = GlobalAveragePool(r)',
    "recurrent": "u = Unsqueeze(x, nil) a, h = LSTM<hidden_size = 2>(u, gates, recurrent) y = Squeeze(h, nil)",
    "along the features": "p = Pad(x, sides) c = CumSum(p, unit) y = ArgMax<axis = 1, keepdims = 0>(c)",
    "static quantization": "q = QuantizeLinear(x, by_channel) y = DequantizeLinear(q, by_channel)",
    "rows picked in their order": f"{PLACES} y = Gather(x, r)",
    "strings": "y = Cast<to = 8>(x)",
    "classical": 'y = ai.onnx.ml.Normalizer<norm = "L2">(x)',
}
DEPENDENT = {
    "a mean over the batch": "m = ReduceMean(x, nil) y = Sub(x, m)",
    "a softmax over the batch": "y = Softmax<axis = 0>(x)",
    "dynamic quantization": "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    "the batch's size": f"{BATCH_SIZE} f = Cast<to = 1>(n) y = Div(x, f)",
    "the parity of its size": f"{BATCH_SIZE} m = Mod(n, two) f = Cast<to = 1>(m) y = Add(x, f)",
    "the row's place": f"{PLACES} p = Gather(tall, r) y = Add(x, p)",
    "a table by row": "a = ArgMax<axis = 1>(x) y = GatherElements<axis = 1>(tall, a)",
    "a column by the size": f"{PLACES} g = Gather<axis = 1>(x, r) y = ReduceMax(g, one)",
    "rows in reverse": "y = Slice(x, last, lowest, nil, last)",
    "rows picked in reverse": f"{PLACES} b = Slice(r, last, lowest, nil, last) y = Gather(x, b)",
    "rows that are shifted": "y = Pad(x, shift)",
    "a running sum": "y = CumSum(x, zero)",
    "products of rows": "t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)",
    "a reshape that mixes": "c = Reshape(x, columns) y = Transpose(c)",
    "time as the batch": "u = Unsqueeze(x, one) a = LSTM<hidden_size = 2>(u, gates, recurrent) y = Squeeze(a, one)",
    "indices of a pool": "i = Reshape(x, image) p, y = MaxPool<kernel_shape = [2, 2]>(i)",
    "a squeeze of any axis": "h = Relu(x) y = Squeeze(h)",
    "no batch in the output": "y = ReduceSum(x)",
}


@pytest.fixture
def load(tmp_path):
    def load_model(model, options=None, **limits):
        onnx.save(model, tmp_path / "model.onnx")
        return ferrule.Batcher(tmp_path / "model.onnx", options, **limits)

    return load_model


def of_rows(body):
    model = parse(f"g (float[n, 4] x) => (y) {{ {body} }}", domains=[("ai.onnx.ml", 3)])
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in CONSTANTS.items())
    return model


def check_answers(batcher, feeds):
    """Against runs of their own. It goes on until some of the requests have met."""
    expected = [ferrule.InferenceSession(batcher.engine).run(None, feed) for feed in feeds]
    for _ in range(1000):
        answers = [batcher.submit(None, feed) for feed in feeds * 4]
        for answer, outputs in zip(answers, expected * 4, strict=True):
            for actual, output in zip(answer.result(), outputs, strict=True):
                assert actual.shape == output.shape
                assert np.array_equal(actual, output) or np.allclose(actual, output, rtol=1e-4, atol=1e-4)
        usage = batcher.usage()
        if usage.requests - usage.batches >= 4 * len(feeds) * batcher.joins_requests:
            return
    pytest.fail("no requests were joined")


def sentences(*masks):
    random = np.random.default_rng(0)
    return [{"input_ids": random.integers(0, 30, np.shape(mask)), "attention_mask": np.int64(mask)} for mask in masks]


SENTENCES = sentences(
    *([[1] * length] for length in (9, 10, 11, 12)), [[1] * 10, [1] * 3 + [0] * 7], [[0] * 10], [[0] + [1] * 9]
)


@pytest.mark.parametrize("name", [*INDEPENDENT, *DEPENDENT])
def test_only_independent_rows_are_joined(load, name):
    batcher = load(of_rows((INDEPENDENT | DEPENDENT)[name]))
    assert batcher.joins_requests == (name in INDEPENDENT)
    random = np.random.default_rng(0)
    check_answers(batcher, [{"x": random.standard_normal((rows, 4), np.float32)} for rows in (1, 3, 1, 2)])


def test_the_log_names_what_is_in_the_way(load):
    log = []
    options = ferrule.SessionOptions(logger=ferrule.Logger(ferrule.Severity.VERBOSE, lambda _, text: log.append(text)))
    load(of_rows(DEPENDENT["a running sum"]), options)
    assert any("not joined" in text and "CumSum" in text for text in log)


@pytest.mark.parametrize("pooling", ["y = Identity(z)", MASKED_MEAN, POOLINGS["first token"], POOLINGS["weighted sum"]])
@pytest.mark.parametrize(
    ("attention", "skip_padding"),
    [("added mask", False), ("selecting mask", False), *((each, True) for each in ATTENTIONS)],
)
def test_sentences_are_padded_where_the_mask_hides_it(load, attention, pooling, skip_padding):
    batcher = load(encoder(ATTENTIONS[attention], pooling=pooling), ferrule.SessionOptions(skip_padding=skip_padding))
    assert batcher.pads_requests
    check_answers(batcher, SENTENCES)


SWAP = "Transpose<perm = [0, 2, 1]>"
MASKED = "column = Unsqueeze(ones, two) kept = Mul(z, column)"
LENGTH = "size = Shape(input_ids) count = Gather(size, second) length = Cast<to = 1>(count)"


@pytest.mark.parametrize(
    "parts",
    [
        {"attention": SPELLED_OUT.format("masked = Identity(s)")},
        {"attention": SPELLED_OUT.format(ADDED.format("unit"))},
        {"pooling": "y = ReduceMean<keepdims = 0>(z, one)"},
        {"pooling": f"{MASKED} y = ReduceMean<keepdims = 0>(kept, one)"},
        {"pooling": f"{MASKED} y = ReduceMax<keepdims = 0>(kept, one)"},
        {"pooling": f"{MASKED} y = Softmax<axis = 1>(kept)"},
        {"pooling": f"{MASKED} more = Add(kept, unit) y = ReduceSum<keepdims = 0>(more, one)"},
        {"pooling": "end = Neg(second) y = Gather<axis = 1>(z, end)"},
        {"pooling": "y = CumSum<reverse = 1>(z, second)"},
        {"after": f"{LENGTH} z = Div(h, length)", "pooling": MASKED_MEAN},
        {"after": f"t = {SWAP}(h) c = Conv<pads = [1, 1]>(t, taps) z = {SWAP}(c)"},
    ],
)
def test_otherwise_only_equal_lengths_are_joined(load, parts):
    batcher = load(encoder(**parts))
    assert (batcher.joins_requests, batcher.pads_requests) == (True, False)
    check_answers(batcher, SENTENCES)


def test_an_input_of_tokens_that_has_one_row_is_not_padded(load):
    before = "ones = Cast<to = 1>(attention_mask) ids = Max(input_ids, position_ids) x = Gather(table, ids)"
    batcher = load(
        encoder(inputs="int64[{0}] input_ids, int64[{0}] attention_mask, int64[1, s] position_ids", before=before)
    )
    assert (batcher.joins_requests, batcher.pads_requests) == (True, False)
    check_answers(batcher, [SENTENCES[0] | {"position_ids": np.full((1, 9), value)} for value in (10, 20)])


def test_a_nan_in_the_padding_reaches_no_answer(load):
    after = "shape = Unsqueeze(ones, two) cut = Mul(h, shape) norm = ReduceL2(cut, two) z = Div(cut, norm)"
    batcher = load(encoder(after=after, pooling=MASKED_MEAN))
    assert batcher.pads_requests
    check_answers(batcher, SENTENCES[:4])


def test_inputs_without_a_batch_must_agree(load):
    batcher = load(parse("g (float[n, ?] x, float gain) => (y) { y = Mul(x, gain) }"))
    assert batcher.joins_requests
    feeds = [{"x": np.ones((1, width), np.float32), "gain": np.float32(gain)} for width in (2, 3) for gain in (2, 3)]
    check_answers(batcher, feeds)


def test_a_request_may_broadcast_its_own_inputs_and_choose_its_outputs(load):
    batcher = load(parse("g (float[?, 2] a, float[?, 2] b) => (sum, product) { sum = Add(a, b) product = Mul(a, b) }"))
    check_answers(
        batcher,
        [{"a": normal(3, 2), "b": normal(rows, 2)} for rows in (1, 3)] + [{"a": normal(0, 2), "b": normal(1, 2)}],
    )
    answers = {name: batcher.submit([name], {"a": [[2, 2]], "b": [[3, 3]]}) for name in ("product", "other", "sum")}
    assert (answers["sum"].result()[0].tolist(), answers["product"].result()[0].tolist()) == ([[5, 5]], [[6, 6]])
    with pytest.raises(ferrule.InvalidArgumentError, match="other"):
        answers["other"].result()


def test_cancelling_stops_a_run_and_frees_the_queue(load):
    batcher, feed = load(endless(), max_queue_size=1), {"x": np.float32([1])}
    running = batcher.submit(None, feed)
    while batcher.usage().waiting:
        pass
    waiting = batcher.submit(None, feed)
    with pytest.raises(ferrule.OverloadedError):
        batcher.submit(None, feed)
    assert waiting.cancel() and running.cancel()
    with pytest.raises(ferrule.CancelledError):
        batcher.run(None, feed, ferrule.RunOptions(timeout=0.01))
    assert len(concurrent.futures.wait([running, waiting]).done) == 2


def test_limits_must_be_positive(load):
    with pytest.raises(ferrule.InvalidArgumentError, match="max_batch_size is 0"):
        load(arithmetic(), max_batch_size=0)
