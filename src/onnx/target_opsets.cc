#include "onnx/target_opsets.h"

#include <algorithm>
#include <array>

#include "core/check.h"
#include "core/data_type.h"

namespace ferrule::onnx {
namespace {

/// Something that came to the standard after the oldest target: an operator, or a use of one.
struct Addition {
  int64_t opset;
  std::string_view op_type;
  bool (*is_used_by)(const Node&) = [](const Node&) { return true; };
};

DataType input_type(const Node& node, size_t index) {
  return node.input(index) ? node.input(index)->info.type : DataType::kUndefined;
}

bool takes_bfloat16(const Node& node) { return input_type(node, 0) == DataType::kBFloat16; }
// Earlier versions keep a last window that starts in the padding.
bool rounds_up(const Node& node) { return node.attributes.flag("ceil_mode"); }
bool has_round_mode(const Node& node) { return node.attributes.has("round_mode"); }
bool has_32_bit_indices(const Node& node) { return input_type(node, 1) == DataType::kInt32; }
bool takes_mean(const Node& node) { return node.attributes.text("reduction", "") == "mean"; }
bool has_any(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return node.attributes.has(name); });
}

constexpr auto kAdditions = std::to_array<Addition>({
    {22, "AveragePool", rounds_up},
    {22, "MaxPool", rounds_up},
    {23, "Attention"},
    {23, "RMSNormalization"},
    {23, "RotaryEmbedding"},
    {23, "DequantizeLinear", [](const Node& node) { return node.attributes.has("output_dtype"); }},
    {23, "QuantizeLinear",
     [](const Node& node) { return node.attributes.has("precision") || input_type(node, 0) != input_type(node, 1); }},
    {24, "Swish"},
    {24, "TensorScatter"},
    {24, "Attention", [](const Node& node) { return node.input(6) != nullptr; }},
    {24, "Cast", has_round_mode},
    {24, "CastLike", has_round_mode},
    {24, "SplitToSequence", takes_bfloat16},
    {24, "TopK", takes_bfloat16},
    {25, "Attention", [](const Node& node) { return has_any(node, {"left_window_size", "right_window_size"}); }},
    {26, "BitCast"},
    {26, "CumProd"},
    {27, "CausalConvWithState"},
    {27, "LinearAttention"},
    {27, "Range",
     [](const Node& node) {
       return node.attributes.has("stash_type") || takes_bfloat16(node) || input_type(node, 0) == DataType::kFloat16;
     }},
    {28, "BitShift", [](const Node& node) { return is_signed_integer(input_type(node, 0)); }},
    {28, "Celu", [](const Node& node) { return input_type(node, 0) != DataType::kFloat32; }},
    {28, "Mod", [](const Node& node) { return is_float(input_type(node, 0)) && !node.attributes.flag("fmod"); }},
    {28, "SpaceToDepth", [](const Node& node) { return node.attributes.has("mode"); }},
    {28, "SwiGLU"},
    {29, "CausalConvWithState", [](const Node& node) { return node.attributes.has("dilation"); }},
    {29, "DequantizePacked"},
    {29, "Expm1"},
    {29, "GatherND", has_32_bit_indices},
    {29, "GeGLU"},
    {29, "Gemm", [](const Node& node) { return node.input(0)->info.rank().value_or(2) != 2; }},
    {29, "GroupedMatMul"},
    {29, "HammingWindow", [](const Node& node) { return has_any(node, {"alpha", "beta"}); }},
    {29, "LinearAttention", [](const Node& node) { return node.attributes.has("v_num_heads") || node.output(2); }},
    {29, "Log1p"},
    {29, "LogCumSumExp"},
    {29, "MeanVarianceNormalization", [](const Node& node) { return node.attributes.has("epsilon"); }},
    {29, "Pack"},
    {29, "ScatterElements", takes_mean},
    {29, "ScatterND", takes_mean},
    {29, "ScatterND", has_32_bit_indices},
    {29, "Unpack"},
});

// The version from which every operator that takes the type at all does so.
int64_t opset_for(DataType type) {
  switch (type) {
    case DataType::kBFloat16: return 22;
    case DataType::kFloat4E2M1: return 23;
    case DataType::kFloat8E8M0: return 24;
    case DataType::kInt2:
    case DataType::kUInt2: return 25;
    case DataType::kFloat6E2M3:
    case DataType::kFloat6E3M2: return 28;
    default: return kOldestTargetOpset;
  }
}

struct Needs {
  const ModelMetadata& source;
  Opsets opsets{{"", kOldestTargetOpset}};
  const Node* newest = nullptr;  ///< The node that has set the version of the standard operators.

  void add(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      for (const std::vector<Edge*>* edges : {&node.inputs(), &node.outputs()}) {
        for (const Edge* edge : *edges) raise(edge ? opset_for(edge->info.type) : 0, node);
      }
      for (const Addition& addition : kAdditions) {
        if (node.is(addition.op_type) && addition.is_used_by(node)) raise(addition.opset, node);
      }
      if (!node.domain.empty()) opsets[node.domain] = std::max(opsets[node.domain], domain_version(node));
      for (const Graph* subgraph : node.subgraphs()) add(*subgraph);
    }
  }

  void raise(int64_t opset, const Node& node) {
    if (opset <= opsets[""]) return;
    opsets[""] = opset;
    newest = &node;
  }

  int64_t domain_version(const Node& node) const {
    // The newest version withdraws the tree operators that nearly all models use.
    if (node.domain == kMlDomain) return node.op_type == "TreeEnsemble" ? kNewestMlOpset : kNewestMlOpset - 1;
    const auto imported = source.opsets.find(node.domain);
    return imported == source.opsets.end() ? 1 : imported->second;
  }
};

}  // namespace

Opsets target_opsets(const Model& model, std::optional<int64_t> requested) {
  Needs needs{model.metadata};
  needs.add(model.graph);
  if (!requested) return needs.opsets;
  if (*requested < kOldestTargetOpset || *requested > kNewestOpset) {
    fail(ErrorCode::kUnsupported, "cannot write opset {}, only {} to {}", *requested, kOldestTargetOpset, kNewestOpset);
  }
  if (*requested < needs.opsets[""]) {
    fail(ErrorCode::kUnsupported, "cannot write opset {}: {} needs opset {}", *requested, describe(*needs.newest),
         needs.opsets[""]);
  }
  needs.opsets[""] = *requested;
  return needs.opsets;
}

// Opsets 23, 24, 25 and 28 each brought element types, and with them a version of the format.
int64_t ir_version_for(int64_t opset) { return opset >= 28 ? 14 : std::clamp<int64_t>(opset - 12, 10, 13); }

}  // namespace ferrule::onnx
