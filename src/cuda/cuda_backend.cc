#include "cuda/cuda_backend.h"

#include <map>

#include "cuda/lowering.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "ops/fused/gradients.h"
#include "ops/fused/paged_attention.h"
#include "ops/fused/sdpa.h"

namespace ferrule::cuda {
namespace {

using Lowerer = std::unique_ptr<Kernel> (*)(const Lowering&);

// Every element must be a number that a kernel can move, and one axis is kept spare for kernels that split another.
bool fits_kernels(const Edge* edge) {
  if (edge == nullptr) return true;
  const ValueInfo& info = edge->info;
  return info.is_plain_tensor() && info.type != DataType::kUndefined && info.type != DataType::kString &&
         info.type != DataType::kComplex64 && info.type != DataType::kComplex128 &&
         info.rank().value_or(kMaxAxes) < kMaxAxes;
}

Lowerer lowerer_of_floats(const Node& node, const Node& first) {
  static const auto& kStandard = *new std::map<std::string_view, Lowerer>{
      {"ArgMax", lower_arg_extreme},
      {"ArgMin", lower_arg_extreme},
      {"AveragePool", lower_pool},
      {"BatchNormalization", lower_batch_normalization},
      {"Conv", lower_convolution},
      {"ConvTranspose", lower_convolution},
      {"Einsum", lower_einsum},
      {"GRU", lower_recurrent},
      {"Gemm", lower_matmul},
      {"GroupNormalization", lower_group_normalization},
      {"InstanceNormalization", lower_group_normalization},
      {"LSTM", lower_recurrent},
      {"LayerNormalization", lower_layer_normalization},
      {"LogSoftmax", lower_softmax},
      {"MatMul", lower_matmul},
      {"MaxPool", lower_pool},
      {"NegativeLogLikelihoodLoss", lower_likelihood_loss},
      {"RMSNormalization", lower_layer_normalization},
      {"Resize", lower_resize},
      {"RotaryEmbedding", lower_rotary_embedding},
      {"Softmax", lower_softmax},
  };
  if (node.domain == kFusedDomain) {
    if (is_sdpa(node)) return lower_sdpa;
    if (is_paged_attention(node)) return lower_paged_attention;
    if (node.op_type == kFusedAttention) return lower_attention;
    if (node.op_type == kConvWeightGradient) return lower_conv_weight_gradient;
    if (node.op_type == kMaxPoolGradient) return lower_max_pool_gradient;
    if (node.op_type != kFusedGemm) return nullptr;
  }
  if (is_block_quantized_gemm(first)) return lower_block_quantized_gemm;
  const auto found = kStandard.find(first.op_type);
  return first.domain.empty() && found != kStandard.end() ? found->second : nullptr;
}

std::unique_ptr<Kernel> lower_with(Lowerer lowerer, const Lowering& lowering) {
  // These are given their floats in 32 bits, and make them so.
  constexpr std::array kOnlyWide{lower_conv_weight_gradient, lower_einsum,    lower_likelihood_loss,
                                 lower_max_pool_gradient,    lower_recurrent, lower_scatter};
  std::unique_ptr<Kernel> kernel = lowerer(lowering);
  if (std::ranges::count(kOnlyWide, lowerer) > 0) return kernel;
  return with_storage(lowering.node, lowering.settings, std::move(kernel));
}

std::unique_ptr<Kernel> lower_layout(const Lowering& lowering) { return lower_layout_operator(lowering.node); }

std::unique_ptr<Kernel> lower_node(const Node& node, const Settings& settings) {
  if (!std::ranges::all_of(node.inputs(), fits_kernels) || !std::ranges::all_of(node.outputs(), fits_kernels))
    return nullptr;
  const NodeGroup group(node);
  const Lowering lowering{node, group, settings};
  const Node& first = group.first();
  if (std::ranges::any_of(group.nodes(), [](const Node* part) { return is_quantization(*part); })) return nullptr;
  if (is_pointwise(first) && (!fused_body(node) || node.op_type == kFusedPointwise))
    return lower_with(lower_pointwise, lowering);
  if (first.input(0) && first.input(0)->info.type == DataType::kFloat32) {
    if (const Lowerer lowerer = lowerer_of_floats(node, first)) return lower_with(lowerer, lowering);
  }
  if (is_block_quantized_gather(node)) return lower_with(lower_block_quantized_gather, lowering);
  if (!node.domain.empty()) return nullptr;
  // Each of these knows its own operators.
  for (const Lowerer lowerer :
       {lower_typed, lower_fill, lower_reduction, lower_gather, lower_scatter, lower_tensor_scatter, lower_layout}) {
    if (std::unique_ptr<Kernel> kernel = lower_with(lowerer, lowering)) return kernel;
  }
  return nullptr;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(Device device, const AcceleratorOptions& options)
      : settings_{device, options.precisions, options.mixed_precision},
        trial_{device, {}, /*mixed_precision=*/false, /*is_trial=*/true},
        launcher_(device, options) {}

  Device device() const override { return settings_.device; }
  bool supports(const Node& node) const override { return lower_node(node, trial_) != nullptr; }
  std::unique_ptr<Kernel> lower(const Node& node) override { return lower_node(node, settings_); }
  bool lowers_nodes_alike() const override { return false; }  // The storage of a result depends on its readers.

  void copy(Binder& binder, const View& source, const View& target) const override {
    emit_copy(binder, source, target);
  }

  std::string tuned_choices() const override { return launcher_.tuned_choices(); }
  Launcher& launcher() const { return launcher_; }

 private:
  Settings settings_;
  Settings trial_;
  mutable Launcher launcher_;
};

}  // namespace

Launcher& launcher_of(const Binder& binder) { return dynamic_cast<const CudaBackend&>(binder.backend()).launcher(); }

std::unique_ptr<Backend> make_cuda_backend(Device device, const AcceleratorOptions& options) {
  return std::make_unique<CudaBackend>(device, options);
}

}  // namespace ferrule::cuda
