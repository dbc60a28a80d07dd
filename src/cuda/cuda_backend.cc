#include "cuda/cuda_backend.h"

#include <map>

#include "cuda/lowering.h"
#include "ops/fused/fused.h"
#include "ops/fused/gradients.h"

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
      {"Softmax", lower_softmax},
  };
  if (node.domain == kFusedDomain) {
    if (node.op_type == kFusedAttention) return lower_attention;
    if (node.op_type == kConvWeightGradient) return lower_conv_weight_gradient;
    if (node.op_type == kMaxPoolGradient) return lower_max_pool_gradient;
    if (node.op_type != kFusedGemm) return nullptr;
  }
  const auto found = kStandard.find(first.op_type);
  return first.domain.empty() && found != kStandard.end() ? found->second : nullptr;
}

std::unique_ptr<Kernel> lower_node(const Node& node, const Settings& settings) {
  if (!std::ranges::all_of(node.inputs(), fits_kernels) || !std::ranges::all_of(node.outputs(), fits_kernels))
    return nullptr;
  const NodeGroup group(node);
  const Lowering lowering{group, settings};
  const Node& first = group.first();
  if (std::ranges::any_of(group.nodes(), [](const Node* part) { return is_quantization(*part); })) return nullptr;
  if (is_pointwise(first) && (!fused_body(node) || node.op_type == kFusedPointwise)) return lower_pointwise(lowering);
  if (first.input(0) && first.input(0)->info.type == DataType::kFloat32) {
    if (const Lowerer lowerer = lowerer_of_floats(node, first)) return lowerer(lowering);
  }
  if (!node.domain.empty()) return nullptr;
  // Each of these knows its own operators.
  for (const Lowerer lowerer : {lower_typed, lower_fill, lower_reduction, lower_gather, lower_scatter}) {
    if (std::unique_ptr<Kernel> kernel = lowerer(lowering)) return kernel;
  }
  return lower_layout_operator(node);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const Settings& settings) : settings_(settings) {}

  Device device() const override { return settings_.device; }

  bool supports(const Node& node) const override {
    Settings asking = settings_;
    asking.uploads_weights = false;
    return lower_node(node, asking) != nullptr;
  }

  std::unique_ptr<Kernel> lower(const Node& node) override { return lower_node(node, settings_); }

  void copy(Binder& binder, const View& source, const View& target) const override {
    emit_copy(binder, source, target);
  }

 private:
  Settings settings_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(Device device, const Options& options) {
  const Arithmetic full = options.allow_tf32 ? Arithmetic::kTf32 : Arithmetic::kFloat32;
  return std::make_unique<CudaBackend>(
      Settings{.device = device, .arithmetic = full, .has_fp16_weights = options.precision == Precision::kMixed});
}

}  // namespace ferrule::cuda
