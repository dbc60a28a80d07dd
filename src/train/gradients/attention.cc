// The attention node, and rotary embeddings.
#include "ops/fused/sdpa.h"
#include "ops/fused/training_steps.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

using enum SdpaEdges::Position;

Tensors attention_parts(const Call& call) { return run_expansion(call.operation, call.inputs, 1, Composites::kExpand); }

bool has_fused_gradient(const Call& call) {
  const Tensor& keys = call.x(kKeys);
  const Tensor& values = call.x(kValues);
  return call.suits_fused_kernels() && SdpaAttributes::of(call.attributes()).softcap <= 0 && !call.has(kSinks) &&
         !call.x(kBias).requires_grad() && !call.x(kMask).requires_grad() && keys.size() > 0 && values.size() > 0 &&
         keys.dim(0) == call.x().dim(0) && values.dim(0) == keys.dim(0) && values.dim(1) == keys.dim(1);
}

Tensors attended(const Backward& b) {
  if (is_grad_enabled()) return differentiate_parts(b, attention_parts);
  Tensors inputs{b.g()};
  inputs.insert(inputs.end(), b.inputs.begin(), b.inputs.end());
  return own_ops(kAttentionGradient, inputs, b.attributes(), 3);
}

// The reverse of a rotation is that by the negative angle.
Tensors rotated(const Backward& b) {
  if (b.wants(1) || b.wants(2)) fail(ErrorCode::kUnsupported, "the angles of RotaryEmbedding have no gradient");
  if (!b.has(3)) return {op("RotaryEmbedding", {b.g(), b.x(1), -b.x(2)}, b.attributes())};
  const auto at_positions = [&](size_t table) { return index_select(b.x(table), 0, b.x(3)); };
  return {op("RotaryEmbedding", {b.g(), at_positions(1), -at_positions(2)}, b.attributes())};
}

}  // namespace

void add_attention_gradients(Gradients& table) {
  table[kSdpa] = {.rule = attended, .reads = kInputs, .parts = attention_parts, .has_rule = has_fused_gradient};
  table["RotaryEmbedding"] = {rotated, kInputs};
}

}  // namespace ferrule::train
