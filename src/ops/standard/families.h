// The operators of the default domain. Each family has a file of its name.
#pragma once

#include "ops/registry.h"

namespace ferrule {

void add_arithmetic_ops(Registry& registry);
void add_attention_ops(Registry& registry);
void add_cast_ops(Registry& registry);
void add_comparison_ops(Registry& registry);
void add_conditional_ops(Registry& registry);
void add_convolution_ops(Registry& registry);
void add_detection_ops(Registry& registry);
void add_einsum_ops(Registry& registry);
void add_generator_ops(Registry& registry);
void add_gguf_block_ops(Registry& registry);
void add_grid_sample_ops(Registry& registry);
void add_image_decoder_ops(Registry& registry);
void add_indexing_ops(Registry& registry);
void add_layout_ops(Registry& registry);
void add_loop_ops(Registry& registry);
void add_matmul_ops(Registry& registry);
void add_normalization_ops(Registry& registry);
void add_packing_ops(Registry& registry);
void add_pooling_ops(Registry& registry);
void add_quantization_ops(Registry& registry);
void add_quantized_gemm_ops(Registry& registry);
void add_random_ops(Registry& registry);
void add_recurrent_ops(Registry& registry);
void add_reduction_ops(Registry& registry);
void add_reshape_ops(Registry& registry);
void add_resize_ops(Registry& registry);
void add_selection_ops(Registry& registry);
void add_sequence_ops(Registry& registry);
void add_signal_ops(Registry& registry);
void add_slicing_ops(Registry& registry);
void add_text_ops(Registry& registry);
void add_token_mixing_ops(Registry& registry);
void add_training_ops(Registry& registry);
void add_unary_ops(Registry& registry);

inline void add_standard_ops(Registry& registry) {
  add_arithmetic_ops(registry);
  add_attention_ops(registry);
  add_cast_ops(registry);
  add_comparison_ops(registry);
  add_conditional_ops(registry);
  add_convolution_ops(registry);
  add_detection_ops(registry);
  add_einsum_ops(registry);
  add_generator_ops(registry);
  add_gguf_block_ops(registry);
  add_grid_sample_ops(registry);
  add_image_decoder_ops(registry);
  add_indexing_ops(registry);
  add_layout_ops(registry);
  add_loop_ops(registry);
  add_matmul_ops(registry);
  add_normalization_ops(registry);
  add_packing_ops(registry);
  add_pooling_ops(registry);
  add_quantization_ops(registry);
  add_quantized_gemm_ops(registry);
  add_random_ops(registry);
  add_recurrent_ops(registry);
  add_reduction_ops(registry);
  add_reshape_ops(registry);
  add_resize_ops(registry);
  add_selection_ops(registry);
  add_sequence_ops(registry);
  add_signal_ops(registry);
  add_slicing_ops(registry);
  add_text_ops(registry);
  add_token_mixing_ops(registry);
  add_training_ops(registry);
  add_unary_ops(registry);
}

}  // namespace ferrule
