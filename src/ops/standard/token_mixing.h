#pragma once

#include <algorithm>
#include <cmath>

#include "graph/attributes.h"

namespace ferrule {

struct CausalConvAttributes {
  enum class Activation : uint8_t { kNone, kSilu, kSwish };

  void read(AttributeReader& read) {
    read("activation", activation, {"none", "silu", "swish"});
    read.count("dilation", dilation);
  }
  bool has_swish() const { return activation != Activation::kNone; }

  Activation activation = Activation::kNone;
  int64_t dilation = 1;
};

/// There is a state for each head of the values. Either several queries share one, or several share a query and a key.
struct LinearAttentionAttributes {
  enum Input : uint8_t { kQueries, kKeys, kValues, kPastState, kDecay, kRate };
  enum class Update : uint8_t { kGatedDelta, kLinear, kGated, kDelta };

  void read(AttributeReader& read) {
    read.ignore("chunk_size");  // A hint for kernels that do not go token by token.
    read.count("kv_num_heads", key_heads);
    read.count("q_num_heads", query_heads);
    read("scale", scale);
    read("update_rule", update, {"gated_delta", "linear", "gated", "delta"});
    read("v_num_heads", stated_value_heads);
  }
  int64_t value_heads() const { return stated_value_heads == 0 ? key_heads : stated_value_heads; }
  int64_t output_heads() const { return std::max(query_heads, value_heads()); }
  float scale_for(int64_t key_size) const { return scale == 0 ? 1 / std::sqrt(static_cast<float>(key_size)) : scale; }

  int64_t key_heads = 0;
  int64_t query_heads = 0;
  int64_t stated_value_heads = 0;
  float scale = 0;
  Update update = Update::kGatedDelta;
};

}  // namespace ferrule
