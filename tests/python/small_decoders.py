"""Language models with random weights, in the forms that exporters write, and a plain way to generate with them."""

import itertools
import json

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY, WIDTH, HEADS, SHARED_HEADS, HEAD_SIZE, LAYERS, LIMIT = 300, 64, 4, 2, 16, 2, 700
LAYER_PARTS = list(itertools.product(range(LAYERS), ["key", "value"]))


class Writer:
    """Each attribute is an operator. Weights are shared by name."""

    def __init__(self, dtype, weights=None, prefix="t"):
        self.dtype, self.prefix, self.nodes = dtype, prefix, []
        self.weights = {} if weights is None else weights

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            results = [f"{self.prefix}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op_type, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def constant(self, value):
        array = np.asarray(value)
        return self.Constant(
            value=numpy_helper.from_array(array.astype(self.dtype) if array.dtype.kind == "f" else array)
        )

    def weight(self, name, *shape):
        random = np.random.default_rng(list(name.encode()))
        self.weights[name] = (random.standard_normal(shape) / np.sqrt(WIDTH) * 2).astype(self.dtype)
        return name

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def heads(self, x, name, count):
        projected = self.MatMul(x, self.weight(name, WIDTH, count * HEAD_SIZE))
        return self.Transpose(self.Reshape(projected, [0, 0, count, HEAD_SIZE]), perm=[0, 2, 1, 3])

    def merged(self, x):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, WIDTH])

    def repeated(self, x):
        batch, length = self.size(x, [0]), self.size(x, [2])
        wide = self.Concat(batch, [SHARED_HEADS, HEADS // SHARED_HEADS], length, [HEAD_SIZE], axis=0)
        expanded = self.Expand(self.Unsqueeze(x, [2]), self.Where(self.Equal(wide, [-1] * 5), [1] * 5, wide))
        return self.Reshape(expanded, self.Concat(batch, [HEADS], length, [HEAD_SIZE], axis=0))

    def scores(self, queries, keys):
        return self.Mul(self.MatMul(queries, self.Transpose(keys, perm=[0, 1, 3, 2])), 0.25)


def attend(write, form, queries, keys, values, past, positions, layer):
    """The result, and the present keys and values."""
    if form == "standard":
        y, *present = write.Attention(queries, keys, values, "", *past, is_causal=1, outputs=3)
        return write.merged(y), present
    if form in ("grouped", "evicting"):
        flat = [write.Reshape(write.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1]) for x in (queries, keys, values)]
        last = write.Sub(write.ReduceSum("attention_mask", [1], keepdims=0), 1)
        lengths = [write.Cast(x, to=TensorProto.INT32) for x in (last, write.size("attention_mask", 1))]
        sizes = {"num_heads": HEADS, "kv_num_heads": SHARED_HEADS, "local_window_size": 50}
        if form == "evicting":
            sizes |= {"sliding_window_cache": 1} if layer == 0 else {"local_window_size": -1}
        y, *present = write.GroupQueryAttention(*flat, *past, *lengths, outputs=3, domain="com.microsoft", **sizes)
        return y, present
    present = [write.Concat(old, new, axis=-2) if old else new for old, new in zip(past, (keys, values), strict=True)]
    keys, values = map(write.repeated, present)
    if form == "batchless":
        queries, keys, values = (write.Reshape(x, [HEADS, -1, HEAD_SIZE]) for x in (queries, keys, values))
        scores = write.Mul(write.MatMul(queries, write.Transpose(keys, perm=[0, 2, 1])), 0.25)
    else:
        scores = write.scores(queries, keys)
    visible = write.LessOrEqual(write.Range(0, write.size(keys, -2), 1), write.Unsqueeze(positions, [1]))
    if form == "masked_window" and layer == 0:
        earliest = write.Unsqueeze(write.Sub(positions, 49), [1])
        visible = write.And(visible, write.GreaterOrEqual(write.Range(0, write.size(keys, -2), 1), earliest))
        weights = write.Softmax(write.Add(scores, write.Where(visible, 0.0, -3e38)))
    elif form == "selected":
        weights = write.Softmax(write.Where(visible, scores, -1e4))
    else:
        weights = write.Softmax(write.Add(scores, write.Where(visible, 0.0, -1e4)))
    if form == "unusual":
        weights = write.Mul(weights, weights)
    mixed = write.MatMul(weights, values)
    return write.merged(write.Unsqueeze(mixed, [0]) if form == "batchless" else mixed), present


STATES = {"conv": [2, WIDTH], "sum": [1, WIDTH]}


def recur(write, x):
    """A causal convolution, and a running sum whose new state is made of its own results."""
    padded = write.Concat("past.conv", x, axis=1)
    mixed = write.Tanh(write.Add(write.Slice(padded, [0], [-2], [1]), write.Slice(padded, [1], [-1], [1])))
    sums = write.Add(write.CumSum(mixed, 1), "past.sum")
    last = {"conv": write.Slice(padded, [-2], [2**62], [1]), "sum": write.Slice(sums, [-1], [2**62], [1])}
    return write.Add(x, write.Sin(write.Mul(sums, 0.1))), {f"present.{name}": state for name, state in last.items()}


def decode(write, form, has_past, has_encoder, embed=None):
    """The outputs by their names. `embed` gives what is added to the words, from them and their positions."""
    own = ".decoder" if has_encoder else ""
    start = write.size(f"past_key_values.0{own}.key", 2) if has_past else 0
    positions = write.Range(start, write.Add(start, write.size("input_ids", 1)), 1)
    x = write.Gather(write.weight("words", VOCABULARY, WIDTH), "input_ids")
    x = write.Add(
        x, embed(write, x, positions) if embed else write.Gather(write.weight("places", LIMIT, WIDTH), positions)
    )
    x, outputs = recur(write, x) if form == "recurrent" else (x, {})
    for layer in range(LAYERS):
        x = write.LayerNormalization(x, np.ones(WIDTH))
        parts = [write.heads(x, f"{name}{layer}", HEADS if name == "q" else SHARED_HEADS) for name in "qkv"]
        names = [f"{layer}{own}.{part}" for part in ("key", "value")]
        past = [f"past_key_values.{name}" if has_past else "" for name in names]
        y, present = attend(write, form, *parts, past, positions, layer)
        outputs |= {f"present.{name}": value for name, value in zip(names, present, strict=True)}
        x = write.Add(x, y)
        if has_encoder:
            names = [f"{layer}.encoder.{part}" for part in ("key", "value")]
            keys, values = (
                f"past_key_values.{name}" if has_past else write.heads("encoder_hidden_states", name, HEADS)
                for name in names
            )
            outputs |= {f"present.{names[0]}": keys, f"present.{names[1]}": values}
            weights = write.Softmax(write.scores(write.heads(x, f"cross{layer}", HEADS), keys))
            x = write.Add(x, write.merged(write.MatMul(weights, values)))
        x = write.Add(x, write.Tanh(write.MatMul(x, write.weight(f"mix{layer}", WIDTH, WIDTH))))
    return {"logits": write.MatMul(x, write.Transpose("words")), **outputs}


def graph_of(write, inputs, outputs):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(write.dtype))
    for name, value in outputs.items():
        write.nodes.append(helper.make_node("Identity", [value], [name]))
    return helper.make_graph(write.nodes, "g", inputs, [helper.make_tensor_value_info(n, kind, None) for n in outputs])


def save(path, write, inputs, outputs):
    graph = graph_of(write, inputs, outputs)
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in write.weights.items())
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def save_decoder(path, form="added", dtype=np.float32, past=True, has_encoder=False, embed=None):
    """`past` may also be "merged"."""
    declare, kind = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [declare(name, TensorProto.INT64, ["batch", None]) for name in ("input_ids", "attention_mask")]
    if has_encoder and past is not True:
        inputs.append(declare("encoder_hidden_states", kind, ["batch", None, WIDTH]))
    owners = {".decoder": SHARED_HEADS, ".encoder": HEADS} if has_encoder else {"": SHARED_HEADS}
    for (layer, part), (owner, heads) in itertools.product(LAYER_PARTS if past else [], owners.items()):
        inputs.append(declare(f"past_key_values.{layer}{owner}.{part}", kind, ["batch", heads, None, HEAD_SIZE]))
    if form == "recurrent":
        inputs += [declare(f"past.{name}", kind, ["batch", *shape]) for name, shape in STATES.items()]
    write = Writer(dtype)
    if past != "merged":
        return save(path, write, inputs, decode(write, form, past, has_encoder, embed))
    branches = {}
    for name, has_past in (("then_branch", True), ("else_branch", False)):
        inner = Writer(dtype, write.weights, prefix=name)
        outputs = decode(inner, form, has_past, has_encoder, embed)
        branches[name] = graph_of(inner, [], {f"{name}_{key}": value for key, value in outputs.items()})
    results = write.If("use_cache_branch", outputs=len(outputs), **branches)
    inputs.append(declare("use_cache_branch", TensorProto.BOOL, [1]))
    return save(path, write, inputs, dict(zip(outputs, results, strict=True)))


def save_encoder(folder):
    write = Writer(np.float32)
    states = write.Tanh(write.MatMul("features", write.weight("encode", 8, WIDTH)))
    inputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", None, 8])]
    save(folder / "encoder_model.onnx", write, inputs, {"last_hidden_state": states})
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 7, "max_target_positions": LIMIT}))


def prompt_of(length, seed=0):
    return np.random.default_rng([length, seed]).integers(0, VOCABULARY, length).tolist()


def logits_of(path, tokens, **others):
    """Those of each position, from one run of ONNX Runtime with an empty past."""
    session = onnxruntime.InferenceSession(path)
    feed = {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64), **others}
    for spec in session.get_inputs():
        if spec.name.startswith("past"):
            feed[spec.name] = np.zeros([1, *(size or 0 for size in spec.shape[1:])], np.float32)
    return session.run(["logits"], feed)[0][0]


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    return tokenizer
