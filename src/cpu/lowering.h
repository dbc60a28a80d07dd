// What the `lower_` files share. Each of them lowers one kind of operator onto the drivers beside it.
#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "backend/node_group.h"
#include "cpu/common/cores.h"
#include "cpu/cpu_backend.h"
#include "cpu/gemm/gemm_kernel.h"

namespace ferrule::cpu {

struct Lowering {
  const NodeGroup& group;
  const SimdKernels& simd;
  WeightStore& weights;
  const CpuOptions& options;
  Accuracy accuracy;  ///< How far this node's GEMMs of floats may round their operands.
};

inline Cores cores_of(const SimdKernels& simd, const Frame& frame) {
  return {simd, frame.environment.threads, frame.scratch, frame.scratch_stride};
}

/// Reads floats of a constant, starting at element `first`.
inline void read_floats(const Constant::Reader& reader, int64_t first, std::span<float> target) {
  reader(static_cast<size_t>(first) * sizeof(float), std::as_writable_bytes(target));
}

// Each is called for nodes of its kind, on the types that it is for, and returns null for those that it leaves to the
// reference kernel.
std::unique_ptr<Kernel> lower_arg_extreme(const Lowering& lowering);
std::unique_ptr<Kernel> lower_attention(const Lowering& lowering);
std::unique_ptr<Kernel> lower_attention_gradient(const Lowering& lowering);
std::unique_ptr<Kernel> lower_block_quantized_gemm(const Lowering& lowering);
std::unique_ptr<Kernel> lower_cast(const Lowering& lowering);
std::unique_ptr<Kernel> lower_computed_integer_gemm(const Lowering& lowering);
std::unique_ptr<Kernel> lower_conv(const Lowering& lowering);
std::unique_ptr<Kernel> lower_conv_transpose(const Lowering& lowering);
std::unique_ptr<Kernel> lower_conv_weight_gradient(const Lowering& lowering);
std::unique_ptr<Kernel> lower_deform_conv(const Lowering& lowering);
std::unique_ptr<Kernel> lower_double_matmul(const Lowering& lowering);
std::unique_ptr<Kernel> lower_einsum(const Lowering& lowering);
std::unique_ptr<Kernel> lower_gated(const Lowering& lowering);
std::unique_ptr<Kernel> lower_gather_elements(const Lowering& lowering);
std::unique_ptr<Kernel> lower_grouped_matmul(const Lowering& lowering);
std::unique_ptr<Kernel> lower_hardmax(const Lowering& lowering);
std::unique_ptr<Kernel> lower_instance_normalization(const Lowering& lowering);
std::unique_ptr<Kernel> lower_integer_gemm(const Lowering& lowering);
std::unique_ptr<Kernel> lower_layer_normalization(const Lowering& lowering);
std::unique_ptr<Kernel> lower_log_sum_exp(const Lowering& lowering);
std::unique_ptr<Kernel> lower_lookup(const Lowering& lowering);
std::unique_ptr<Kernel> lower_matmul(const Lowering& lowering);
std::unique_ptr<Kernel> lower_max_pool_gradient(const Lowering& lowering);
std::unique_ptr<Kernel> lower_normalization_gradient(const Lowering& lowering);
std::unique_ptr<Kernel> lower_paged_attention(const Lowering& lowering);
std::unique_ptr<Kernel> lower_pointwise(const Lowering& lowering);
std::unique_ptr<Kernel> lower_pool(const Lowering& lowering);
std::unique_ptr<Kernel> lower_quantization(const Lowering& lowering);
std::unique_ptr<Kernel> lower_recurrent(const Lowering& lowering);
std::unique_ptr<Kernel> lower_recurrent_steps(const Lowering& lowering);
std::unique_ptr<Kernel> lower_recurrent_steps_gradient(const Lowering& lowering);
std::unique_ptr<Kernel> lower_reduction(const Lowering& lowering);
std::unique_ptr<Kernel> lower_resize(const Lowering& lowering);
std::unique_ptr<Kernel> lower_rotary_embedding(const Lowering& lowering);
std::unique_ptr<Kernel> lower_sdpa(const Lowering& lowering);
std::unique_ptr<Kernel> lower_separable(const Lowering& lowering);
std::unique_ptr<Kernel> lower_softmax(const Lowering& lowering);
std::unique_ptr<Kernel> lower_tensor_scatter(const Lowering& lowering);
std::unique_ptr<Kernel> lower_update(const Lowering& lowering);

/// The same kernel, reading and writing large activations as float16, if it is of a kind that can.
std::unique_ptr<Kernel> with_fp16_activations(const Node& node, std::unique_ptr<Kernel> kernel);

}  // namespace ferrule::cpu
