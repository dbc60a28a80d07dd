// Mixtures of experts. A router chooses some for each token, and two GroupedMatMuls run them.
#include <numeric>

#include "ops/contrib/families.h"
#include "ops/fused/grouped_block_quantized.h"
#include "ops/input_checks.h"

namespace ferrule {
namespace {

enum class ExpertActivation : uint8_t { kRelu, kGelu, kSilu, kIdentity, kSwiglu };

// Gates and values alternate along each row, or fill its halves.
Edge* swiglu_of_experts(const GraphBuilder& build, const Attributes& attributes, Edge* x, DataType type,
                        int64_t width) {
  const int64_t fusion = attributes.integer("swiglu_fusion", 0);
  refuse_if(fusion != 1 && fusion != 2, "SwiGLU without 'swiglu_fusion'");
  const auto part = [&](int64_t which) {
    const Shape bounds = fusion == 1 ? Shape{which, 2 * width, 2} : Shape{which * width, (which + 1) * width, 1};
    return build.op("Slice",
                    {x, build.ints({bounds[0]}), build.ints({bounds[1]}), build.ints({-1}), build.ints({bounds[2]})});
  };
  Edge* gate = part(0);
  Edge* value = part(1);
  if (attributes.has("swiglu_limit")) {
    const float limit = attributes.real("swiglu_limit");
    gate = build.op("Clip", {gate, nullptr, build.scalar(type, limit)});
    value = build.op("Clip", {value, build.scalar(type, -limit), build.scalar(type, limit)});
  }
  return build.op("Mul", {build.op("Swish", {gate}, {{"alpha", attributes.real("activation_alpha", 1)}}),
                          build.op("Add", {value, build.scalar(type, attributes.real("activation_beta", 0))})});
}

struct Mixture {
  // Multiplies each row by the matrices of the experts that are chosen for it.
  using Layer = FunctionRef<Edge*(Edge* rows, Edge* experts)>;

  Edge* tokens;
  Edge* router;
  Edge* shares;  // If this is null, they are the softmax of the router's scores.
  DataType type;
  int64_t hidden_size;
  int64_t width;
  Layer up;
  Layer down;
};

Edge* mix_experts(const GraphBuilder& build, const Attributes& attributes, const Mixture& mixture) {
  refuse_if(attributes.flag("use_sparse_mixer"), "'use_sparse_mixer'");
  refuse_if(attributes.flag("swiglu_limit_after_activation"), "'swiglu_limit_after_activation'");
  const int64_t count = count_attribute(attributes, "k", 1);
  const int64_t width = mixture.width;
  const std::vector<Edge*> chosen =
      build.node({.op_type = "TopK"},
                 {mixture.shares ? mixture.router : build.op("Softmax", {mixture.router}), build.ints({count})}, 2);
  Edge* shares = mixture.shares ? build.op("GatherElements", {mixture.shares, chosen[1]}, {{"axis", 1}}) : chosen[0];
  if (attributes.flag("normalize_routing_weights"))
    shares = build.op("Div", {shares, build.op("ReduceSum", {shares, build.ints({1})})});

  Edge* hidden = mixture.up(build.op("Flatten", {mixture.tokens}, {{"axis", -1}}), chosen[1]);
  switch (static_cast<ExpertActivation>(
      attributes.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"}))) {
    case ExpertActivation::kRelu: hidden = build.op("Relu", {hidden}); break;
    case ExpertActivation::kGelu: hidden = build.op("Gelu", {hidden}, {{"approximate", std::string("tanh")}}); break;
    case ExpertActivation::kSilu: hidden = build.op("Swish", {hidden}); break;
    case ExpertActivation::kIdentity: break;
    case ExpertActivation::kSwiglu: hidden = swiglu_of_experts(build, attributes, hidden, mixture.type, width); break;
  }
  Edge* const answers = mixture.down(build.reshape(hidden, {-1, width}), build.reshape(chosen[1], {-1, 1}));
  Edge* const weighted = build.op("Mul", {answers, build.reshape(shares, {-1, 1, 1})});
  Edge* const by_token = build.reshape(weighted, {-1, count, mixture.hidden_size});
  return build.reshape_like(build.op("ReduceSum", {by_token, build.ints({1})}), mixture.tokens);
}

std::vector<Edge*> expand_mixture(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t { kTokens, kRouter, kUp, kUpBias, kDown, kDownBias, kThird, kThirdBias };
  refuse_if(node.input(kThird) || node.input(kThirdBias), "a third matrix for each expert");
  const auto layer = [&](Input weights) {
    return [&, weights](Edge* rows, Edge* experts) {
      return build.op("GroupedMatMul", {rows, node.input(weights), experts, node.input(weights + 1)}, {{"transB", 1}});
    };
  };
  return {mix_experts(build, node.attributes,
                      {node.input(kTokens), node.input(kRouter), nullptr, node.input(kTokens)->info.type,
                       required_size(required_input(node, kDown), 1, "the hidden size"),
                       required_size(node.input(kDown), 2, "the width of the experts"), layer(kUp), layer(kDown)})};
}

// Each of a column's zero points, which are packed along the columns, fills a byte.
Edge* zero_bytes_of_columns(const GraphBuilder& build, Edge* zeros, const BlockQuantizedMatrix& matrix) {
  std::vector<uint8_t> shifts;
  for (int shift = 0; shift < 8; shift += matrix.bits) shifts.push_back(static_cast<uint8_t>(shift));
  const int highest = (1 << matrix.bits) - 1;
  Edge* const shifted =
      build.op("BitShift", {build.reshape(zeros, {0, 0, 1}), build.constant(Tensor::of({std::ssize(shifts)}, shifts))},
               {{"direction", std::string("RIGHT")}});
  Edge* const each = build.op("BitwiseAnd", {build.reshape(shifted, {0, -1}), build.scalar(DataType::kUInt8, highest)});
  Edge* const own = build.op("Slice", {each, build.ints({0}), build.ints({matrix.cols}), build.ints({1})});
  return build.op("Mul", {own, build.scalar(DataType::kUInt8, UINT8_MAX / highest)});
}

GroupedBlockQuantizedWeights quantized_experts(const GraphBuilder& build, const Attributes& attributes,
                                               std::string_view bits_name, Edge* quants, Edge* scales, Edge* zeros) {
  const int64_t bits = attributes.integer(bits_name, attributes.integer("expert_weight_bits", 4));
  refuse_if(bits != 2 && bits != 4 && bits != 8, format_text("experts of {} bits", bits));
  const int64_t bytes = required_size(quants, 2, "the width of the experts");
  BlockQuantizedMatrix matrix{bytes * 8 / bits, required_size(quants, 1, "the width of the experts"),
                              static_cast<int>(bits), attributes.integer("block_size", 0),
                              attributes.integer("accuracy_level", 0)};
  scales = as_type(build, scales, DataType::kFloat32);
  if (matrix.block_size > 0) return {matrix, quants, scales, zeros};
  // A scale for each column serves as that of each of its blocks.
  matrix.block_size = std::max<int64_t>(std::gcd(matrix.depth, 128), 16);
  const auto repeated = [&](Edge* x, int64_t times) {
    return build.op("Expand", {build.reshape(x, {0, 0, 1}), build.ints({times})});
  };
  return {matrix, build.op("Pad", {quants, build.ints({0, 0, 0, 0, 0, matrix.quant_bytes() - bytes})}),
          repeated(scales, matrix.blocks()),
          zeros ? repeated(zero_bytes_of_columns(build, zeros, matrix), matrix.zero_bytes()) : nullptr};
}

std::vector<Edge*> expand_quantized_mixture(const GraphBuilder& build, const Node& node) {
  enum Input : uint8_t {
    kTokens,
    kRouter,
    kUp,
    kUpScales,
    kUpBias,
    kDown,
    kDownScales,
    kDownBias,
    kThird,
    kThirdScales,
    kThirdBias,
    kUpZeros,
    kDownZeros,
    kThirdZeros,
    kShares
  };
  const Attributes& attributes = node.attributes;
  refuse_if(node.input(kThird) || node.input(kThirdScales) || node.input(kThirdBias) || node.input(kThirdZeros),
            "a third matrix for each expert");
  refuse_if(attributes.text("quant_type", "int") != "int", "a 'quant_type' other than 'int'");
  refuse_if(attributes.integer("weights_prepacked", 0) > 0, "'weights_prepacked'");
  const auto floats = [&](Input input) { return as_type(build, node.input(input), DataType::kFloat32); };
  const GroupedBlockQuantizedWeights up =
      quantized_experts(build, attributes, "fc1_expert_weight_bits", node.input(kUp), required_input(node, kUpScales),
                        node.input(kUpZeros));
  const GroupedBlockQuantizedWeights down =
      quantized_experts(build, attributes, "fc2_expert_weight_bits", required_input(node, kDown),
                        required_input(node, kDownScales), node.input(kDownZeros));
  const auto layer = [&](const GroupedBlockQuantizedWeights& weights, Input bias) {
    return [&, bias](Edge* rows, Edge* experts) {
      return build_grouped_block_quantized_gemm(build, rows, weights, experts, floats(bias));
    };
  };
  // ONNX Runtime takes the softmax of the chosen scores alone, whatever the attribute says.
  Attributes settings = attributes;
  if (!node.input(kShares)) settings.set({"normalize_routing_weights", 1});
  Edge* const y = mix_experts(build, settings,
                              {floats(kTokens), floats(kRouter), floats(kShares), DataType::kFloat32, down.matrix.cols,
                               down.matrix.depth, layer(up, kUpBias), layer(down, kDownBias)});
  return {build.cast(y, node.input(kTokens)->info.type)};
}

}  // namespace

void add_contrib_experts_ops(Registry& registry) {
  add_expansion(
      registry, "MoE", {3, 8}, expand_mixture,
      "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion swiglu_limit "
      "swiglu_limit_after_activation use_sparse_mixer");
  add_expansion(
      registry, "QMoE", {3, 15}, expand_quantized_mixture,
      "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits "
      "fc1_expert_weight_bits fc2_expert_weight_bits k normalize_routing_weights quant_type swiglu_fusion swiglu_limit "
      "swiglu_limit_after_activation use_sparse_mixer weights_prepacked");
}

}  // namespace ferrule
