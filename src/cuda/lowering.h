// What the files of this folder share. Each lowers one kind of operator onto the launches of gpu.h, without CUDA.
#pragma once

#include "backend/backend.h"
#include "backend/expression.h"
#include "cuda/emitter.h"
#include "cuda/precision.h"

namespace ferrule::cuda {

struct Lowering {
  const Node& node;
  const NodeGroup& group;
  const Settings& settings;

  GemmPrecision precision() const { return {node, settings}; }
};

/// The constant weights of a GEMM, kept on the device in the layout and type that it reads.
class PackedWeights {
 public:
  /// For input 1 of the group's first node. That is packed if it is constant, is read by nothing else there, and must
  /// change its type or the order of its axes.
  PackedWeights(const Lowering& lowering, const Expression& epilogue, const Axes& order);

  bool is_input(size_t input) const { return std::cmp_equal(input, position_); }
  /// The packed weights, or else that input, in the type in which they are to be multiplied.
  View view(Binder& binder, int input) const;

 private:
  int position_ = -1;
  DataType type_ = DataType::kFloat32;
  Axes order_;
  Tensor tensor_;
};

/// Floats in another storage. Later nodes share the copy.
View stored_as(Binder& binder, const View& view, DataType type);

void emit_copy(Binder& binder, const View& source, const View& target);
void emit_fill(Binder& binder, float value, const View& target);

/// The program as the kernels take it, if it is short enough for them.
std::optional<Formula> formula_of(const PointwiseProgram& program);
/// Emits a program over views that broadcast to `shape`, and returns its result, which lies as they do.
View emit_pointwise(Binder& binder, const PointwiseProgram& program, std::vector<View> operands, const Shape& shape,
                    DataType type = DataType::kFloat32);
void emit_pointwise_into(Binder& binder, const PointwiseProgram& program, std::span<const View> operands,
                         const View& result);
/// The result keeps the flagged axes, with size 1.
View emit_reduction(Binder& binder, const View& x, std::span<const bool> is_reduced, Reduction reduction,
                    DataType type);

// Each returns null for the forms that it leaves to the node's parts, or to the CPU.
std::unique_ptr<Kernel> lower_arg_extreme(const Lowering& lowering);
std::unique_ptr<Kernel> lower_attention(const Lowering& lowering);
std::unique_ptr<Kernel> lower_batch_normalization(const Lowering& lowering);
std::unique_ptr<Kernel> lower_block_quantized_gather(const Lowering& lowering);
std::unique_ptr<Kernel> lower_block_quantized_gemm(const Lowering& lowering);
std::unique_ptr<Kernel> lower_conv_weight_gradient(const Lowering& lowering);
std::unique_ptr<Kernel> lower_convolution(const Lowering& lowering);
std::unique_ptr<Kernel> lower_einsum(const Lowering& lowering);
std::unique_ptr<Kernel> lower_fill(const Lowering& lowering);
std::unique_ptr<Kernel> lower_gather(const Lowering& lowering);
std::unique_ptr<Kernel> lower_group_normalization(const Lowering& lowering);
std::unique_ptr<Kernel> lower_layer_normalization(const Lowering& lowering);
std::unique_ptr<Kernel> lower_likelihood_loss(const Lowering& lowering);
std::unique_ptr<Kernel> lower_matmul(const Lowering& lowering);
std::unique_ptr<Kernel> lower_max_pool_gradient(const Lowering& lowering);
std::unique_ptr<Kernel> lower_paged_attention(const Lowering& lowering);
std::unique_ptr<Kernel> lower_pointwise(const Lowering& lowering);
std::unique_ptr<Kernel> lower_pool(const Lowering& lowering);
std::unique_ptr<Kernel> lower_recurrent(const Lowering& lowering);
std::unique_ptr<Kernel> lower_reduction(const Lowering& lowering);
std::unique_ptr<Kernel> lower_resize(const Lowering& lowering);
std::unique_ptr<Kernel> lower_rotary_embedding(const Lowering& lowering);
std::unique_ptr<Kernel> lower_scatter(const Lowering& lowering);
std::unique_ptr<Kernel> lower_sdpa(const Lowering& lowering);
std::unique_ptr<Kernel> lower_softmax(const Lowering& lowering);
std::unique_ptr<Kernel> lower_tensor_scatter(const Lowering& lowering);
std::unique_ptr<Kernel> lower_typed(const Lowering& lowering);

}  // namespace ferrule::cuda
