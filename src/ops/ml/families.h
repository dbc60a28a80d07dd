// The operators of the domain ai.onnx.ml. Each family has a file of its name.
#pragma once

#include "ops/registry.h"

namespace ferrule {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";

void add_encoder_ops(Registry& registry);
void add_feature_ops(Registry& registry);
void add_linear_ops(Registry& registry);
void add_tree_ops(Registry& registry);

inline void add_ml_ops(Registry& registry) {
  add_encoder_ops(registry);
  add_feature_ops(registry);
  add_linear_ops(registry);
  add_tree_ops(registry);
}

}  // namespace ferrule
