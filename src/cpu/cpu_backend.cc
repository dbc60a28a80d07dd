#include "cpu/cpu_backend.h"

#include <map>

#include "cpu/elementwise/lower_cast.h"
#include "cpu/lowering.h"
#include "cpu/movement/copy.h"
#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "ops/fused/gradients.h"
#include "ops/fused/grouped_block_quantized.h"
#include "ops/fused/paged_attention.h"
#include "ops/fused/sdpa.h"
#include "ops/fused/training_steps.h"

namespace ferrule {
namespace cpu {
namespace {

using Lowerer = std::unique_ptr<Kernel> (*)(const Lowering&);

Lowerer lowerer_for(const Node& node, const Node& first) {
  static const auto& kByFirstOperator = *new std::map<std::string_view, Lowerer>{
      {"ArgMax", lower_arg_extreme},
      {"ArgMin", lower_arg_extreme},
      {"AveragePool", lower_pool},
      {"Conv", lower_conv},
      {"ConvTranspose", lower_conv_transpose},
      {"DeformConv", lower_deform_conv},
      {"DynamicQuantizeLinear", lower_quantization},
      {"Einsum", lower_einsum},
      {"GRU", lower_recurrent},
      {"Gemm", lower_matmul},
      {"GlobalAveragePool", lower_reduction},
      {"GlobalMaxPool", lower_reduction},
      {"GroupedMatMul", lower_grouped_matmul},
      {"Hardmax", lower_hardmax},
      {"InstanceNormalization", lower_instance_normalization},
      {"LSTM", lower_recurrent},
      {"LayerNormalization", lower_layer_normalization},
      {"LogSoftmax", lower_softmax},
      {"MatMul", lower_matmul},
      {"MaxPool", lower_pool},
      {"RMSNormalization", lower_layer_normalization},
      {"RNN", lower_recurrent},
      {"ReduceL2", lower_reduction},
      {"ReduceLogSumExp", lower_log_sum_exp},
      {"ReduceMax", lower_reduction},
      {"ReduceMean", lower_reduction},
      {"ReduceMin", lower_reduction},
      {"ReduceSum", lower_reduction},
      {"ReduceSumSquare", lower_reduction},
      {"Resize", lower_resize},
      {"RotaryEmbedding", lower_rotary_embedding},
      {"Softmax", lower_softmax},
  };
  if (is_grouped_block_quantized_gemm(node)) return lower_grouped_matmul;
  if (is_paged_attention(node)) return lower_paged_attention;
  if (is_sdpa(node)) return lower_sdpa;
  if (is_fused(node, kFusedAttention)) return lower_attention;
  if (is_fused(node, kFusedSeparable)) return lower_separable;
  if (is_fused(node, kFusedGated)) return lower_gated;
  if (is_fused(node, kFusedLookup)) return lower_lookup;
  if (node.domain == kFusedDomain && node.input(0)->info.type == DataType::kFloat32) {
    if (node.op_type == kConvWeightGradient) return lower_conv_weight_gradient;
    if (node.op_type == kMaxPoolGradient) return lower_max_pool_gradient;
    if (node.op_type == kAttentionGradient) return lower_attention_gradient;
    if (node.op_type == kNormalizationGradient) return lower_normalization_gradient;
    if (node.op_type == kRecurrentSteps) return lower_recurrent_steps;
    if (node.op_type == kRecurrentStepsGradient) return lower_recurrent_steps_gradient;
  }
  if (is_fused(node, kUpdate)) return lower_update;
  if (is_pointwise(first) || is_fixed_quantization(first)) return lower_pointwise;
  if (first.is("QuantizeLinear") || first.is("DequantizeLinear")) return lower_quantization;
  if (node.is("MatMulInteger") && (!node.input(1)->constant() || node.input(1)->info.rank() != 2))
    return lower_computed_integer_gemm;
  if (first.is("ConvInteger") || first.is("MatMulInteger")) return lower_integer_gemm;
  if (is_block_quantized_gemm(first)) return lower_block_quantized_gemm;
  if (first.is("TensorScatter")) return lower_tensor_scatter;
  if (first.is("GatherElements")) return lower_gather_elements;
  if (first.is("Cast")) return lower_cast;
  if ((node.is("MatMul") || node.is("Gemm")) && node.input(0)->info.type == DataType::kFloat64)
    return lower_double_matmul;
  const auto found = kByFirstOperator.find(first.op_type);
  if (!first.domain.empty() || found == kByFirstOperator.end()) return nullptr;
  return first.input(0)->info.type == DataType::kFloat32 ? found->second : nullptr;
}

Accuracy accuracy_for(const NodeGroup& group, const MatmulPrecisions& precisions) {
  constexpr std::array kAccuracies{Accuracy::kFloat32, Accuracy::kTf32, Accuracy::kBFloat16};
  return kAccuracies.at(static_cast<size_t>(precision_of(group, precisions)));
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const CpuOptions& options, WeightStore& weights)
      : simd_(options.simd), weights_(weights), options_(options) {}

  Device device() const override { return {}; }
  bool supports(const Node& /*node*/) const override { return true; }
  bool lowers_nodes_alike() const override { return options_.precisions.by_node.empty(); }

  std::unique_ptr<Kernel> lower(const Node& node) override {
    const NodeGroup group(node);
    const Lowerer lowerer = lowerer_for(node, group.first());
    if (lowerer == nullptr) return lower_layout_operator(node);
    std::unique_ptr<Kernel> kernel =
        lowerer({group, simd_, weights_, options_, accuracy_for(group, options_.precisions)});
    return kernel && options_.mixed_precision ? with_fp16_activations(node, std::move(kernel)) : std::move(kernel);
  }

  void copy(Binder& binder, const View& source, const View& target) const override {
    if (source.type != target.type) return emit_conversion(binder, simd_, source, target);
    binder.emit({.kernel = "copy", .reads = {source}, .writes = {target}},
                [&simd = simd_, copy = Copy(target.shape, element_size(target.type), source.strides, target.strides),
                 from = source.address, to = target.address](const Frame& frame) {
                  copy.run(cores_of(simd, frame), frame.at<std::byte>(from), frame.at<std::byte>(to));
                });
  }

 private:
  const SimdKernels& simd_;
  WeightStore& weights_;
  CpuOptions options_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options, cpu::WeightStore& weights) {
  return std::make_unique<cpu::CpuBackend>(options, weights);
}

}  // namespace ferrule
