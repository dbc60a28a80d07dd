"""An encoder of one layer, whose parts a test may replace."""

import numpy as np
from onnx import numpy_helper

from one_node import ints, normal
from small_models import parse

WEIGHTS = {
    "table": normal(30, 8),
    "w": normal(8, 8),
    "u": normal(8, 9)[:, :8].copy(),
    "qkv": normal(8, 24),
    "qkv_bias": normal(24),
    "taps": normal(8, 8, 3),
    "gain": normal(8),
    "zero": np.float32(0),
    "unit": np.float32(1),
    "lowest": np.finfo(np.float32).min,
    "ten_thousand": np.float32(-10000),
    "first": np.int64(0),
    "second": np.int64(1),
    "eighth": np.int64(8),
    "nil": ints(0),
    "one": ints(1),
    "ten": ints(10),
    "only_last": np.eye(12, dtype=np.float32)[-1],
    "two": ints(2),
    "one_two": ints(1, 2),
    "heads": ints(0, 0, 2, 4),
    "merged": ints(0, 0, 8),
}
ADDED = "shown = Unsqueeze(ones, one_two) hidden = Sub(unit, shown) penalty = Mul(hidden, {}) masked = Add(s, penalty)"
SELECTED = "shown = Unsqueeze(ones, one_two) hidden = Equal(shown, zero) masked = Where(hidden, lowest, s)"
SPELLED_OUT = """
    projected = MatMul(x, w)
    split = Reshape(projected, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    s = MatMul(q, k)
    {}
    p = Softmax(masked)
    mixed = MatMul(p, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    attended = Reshape(back, merged)
"""
ATTENTIONS = {
    "added mask": SPELLED_OUT.format(ADDED.format("lowest")),
    "selecting mask": SPELLED_OUT.format(SELECTED),
    "Attention": """
        q = MatMul(x, w)
        is_real = Cast<to = 9>(attention_mask)
        keys = Unsqueeze(is_real, one_two)
        queries = Unsqueeze(is_real, one_two)
        turned = Transpose<perm = [0, 1, 3, 2]>(queries)
        any = Equal(turned, turned)
        visible = And(keys, any)
        attended = Attention<q_num_heads = 2, kv_num_heads = 2>(q, q, q, visible)""",
}
MASKED_MEAN = "column = Unsqueeze(ones, two) kept = Mul(z, column) y = ReduceSum<keepdims = 0>(kept, one)"
POOLINGS = {
    "first token": "y = Gather<axis = 1>(z, first)",
    "mean": MASKED_MEAN,
    "maximum": """column = Unsqueeze(ones, two) is_kept = Cast<to = 9>(column) kept = Where(is_kept, z, lowest)
                  y = ReduceMax<keepdims = 0>(kept, one)""",
    "weighted sum": "row = Unsqueeze(ones, one) sums = MatMul(row, z) y = Squeeze(sums, one)",
}


def encoder(
    attention=ATTENTIONS["added mask"],
    after="z = Identity(h)",
    pooling="y = Identity(z)",
    sizes="b, s",
    *,
    inputs="int64[{0}] input_ids, int64[{0}] attention_mask",
    before="ones = Cast<to = 1>(attention_mask) x = Gather(table, input_ids)",
):
    model = parse(
        f"""g ({inputs.format(sizes)}) => (y) {{
            {before}
            {attention}
            out = MatMul(attended, u)
            residual = Add(out, x)
            h = LayerNormalization(residual, gain)
            {after}
            {pooling}
        }}""",
        opset=23,
        domains=[("com.microsoft", 1)],
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in WEIGHTS.items())
    return model
