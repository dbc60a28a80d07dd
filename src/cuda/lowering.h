// What the files of this folder share. Each lowers one kind of operator onto the launches of gpu.h, without CUDA.
#pragma once

#include "backend/backend.h"
#include "backend/expression.h"
#include "cuda/emitter.h"

namespace ferrule::cuda {

struct Settings {
  Device device;
  Arithmetic arithmetic = Arithmetic::kFloat32;  ///< Of GEMMs of floats.
  bool has_fp16_weights = false;
  bool uploads_weights = true;  ///< Not if it is only asked whether there is a kernel.
};

struct Lowering {
  const NodeGroup& group;
  const Settings& settings;
};

/// The constant weights of a GEMM, kept on the device in the layout and type that it reads.
class PackedWeights {
 public:
  PackedWeights() = default;
  /// For input 1 of the group's first node. It stays empty unless that is constant, and read by nothing else there.
  PackedWeights(const Lowering& lowering, const Expression& epilogue, const Axes& order);

  bool is_input(size_t input) const { return std::cmp_equal(input, position_); }
  /// The packed weights, or else that input.
  View view(Binder& binder, int input) const;

 private:
  int position_ = -1;
  Axes order_;
  Tensor tensor_;
};

/// Whether the group's first node has constant weights that are worth keeping as float16.
bool wants_fp16(const Lowering& lowering);

void emit_copy(Binder& binder, const View& source, const View& target);
void emit_fill(Binder& binder, float value, const View& target);

/// The program as the kernels take it, if it is short enough for them.
std::optional<Formula> formula_of(const PointwiseProgram& program);
/// Emits a program over views that broadcast to `shape`, and returns its float result, which lies as they do.
View emit_pointwise(Binder& binder, const PointwiseProgram& program, std::vector<View> operands, const Shape& shape);
View emit_binary(Binder& binder, Opcode opcode, const View& a, const View& b, const Shape& shape);
/// The result keeps the flagged axes, with size 1.
View emit_reduction(Binder& binder, const View& x, std::span<const bool> is_reduced, Reduction reduction);

/// What is still to be done to the sums of a GEMM: a program whose operand 0 they are.
struct Epilogue {
  Epilogue(const Binder& binder, const Expression& expression)
      : program(expression.program()), operands(expression.operands(binder)) {}

  /// Returns the finished output.
  View emit(Binder& binder, const View& sums);

  PointwiseProgram program;
  std::vector<View> operands;
};

/// Emits `result = a b` for matrices whose leading axes broadcast to those of the result, which has dense rows. It
/// takes from the start of `epilogue` what cuBLASLt can do.
void emit_gemm(Binder& binder, Arithmetic arithmetic, View a, View b, const View& result, Epilogue* epilogue = nullptr);

// Each returns null for the forms that it leaves to the node's parts, or to the CPU.
std::unique_ptr<Kernel> lower_arg_extreme(const Lowering& lowering);
std::unique_ptr<Kernel> lower_attention(const Lowering& lowering);
std::unique_ptr<Kernel> lower_batch_normalization(const Lowering& lowering);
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
std::unique_ptr<Kernel> lower_pointwise(const Lowering& lowering);
std::unique_ptr<Kernel> lower_pool(const Lowering& lowering);
std::unique_ptr<Kernel> lower_recurrent(const Lowering& lowering);
std::unique_ptr<Kernel> lower_reduction(const Lowering& lowering);
std::unique_ptr<Kernel> lower_resize(const Lowering& lowering);
std::unique_ptr<Kernel> lower_scatter(const Lowering& lowering);
std::unique_ptr<Kernel> lower_softmax(const Lowering& lowering);
std::unique_ptr<Kernel> lower_typed(const Lowering& lowering);

}  // namespace ferrule::cuda
