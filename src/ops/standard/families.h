// The operators of the default domain. Each family has a file of its name.
#pragma once

#include "ops/registry.h"

namespace ferrule {

void add_arithmetic_ops(Registry& registry);
void add_cast_ops(Registry& registry);
void add_comparison_ops(Registry& registry);
void add_conditional_ops(Registry& registry);
void add_convolution_ops(Registry& registry);
void add_generator_ops(Registry& registry);
void add_indexing_ops(Registry& registry);
void add_layout_ops(Registry& registry);
void add_matmul_ops(Registry& registry);
void add_normalization_ops(Registry& registry);
void add_pooling_ops(Registry& registry);
void add_recurrent_ops(Registry& registry);
void add_reduction_ops(Registry& registry);
void add_reshape_ops(Registry& registry);
void add_resize_ops(Registry& registry);
void add_slicing_ops(Registry& registry);
void add_unary_ops(Registry& registry);

inline void add_standard_ops(Registry& registry) {
  add_arithmetic_ops(registry);
  add_cast_ops(registry);
  add_comparison_ops(registry);
  add_conditional_ops(registry);
  add_convolution_ops(registry);
  add_generator_ops(registry);
  add_indexing_ops(registry);
  add_layout_ops(registry);
  add_matmul_ops(registry);
  add_normalization_ops(registry);
  add_pooling_ops(registry);
  add_recurrent_ops(registry);
  add_reduction_ops(registry);
  add_reshape_ops(registry);
  add_resize_ops(registry);
  add_slicing_ops(registry);
  add_unary_ops(registry);
}

}  // namespace ferrule
