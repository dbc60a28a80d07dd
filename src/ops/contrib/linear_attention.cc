// The layers of language models that keep a recurrent state in place of a KV cache.
#include "ops/contrib/families.h"
#include "ops/input_checks.h"

namespace ferrule {
namespace {

constexpr DataType kStateType = DataType::kFloat32;

Edge* transposed_by(const GraphBuilder& build, Edge* x, const Axes& order) {
  return x ? build.op("Transpose", {x}, {{"perm", order}}) : nullptr;
}

std::vector<Edge*> expand_causal_conv(const GraphBuilder& build, const Node& node) {
  refuse_if(node.attributes.integer("ndim", 1) != 1, "an 'ndim' other than 1");
  refuse_if(node.attributes.flag("state_window"), "a 'state_window'");
  const Operation conv{.op_type = "CausalConvWithState",
                       .attributes = without(node.attributes, {"channels_last", "ndim", "state_window"})};
  if (!node.attributes.flag("channels_last")) return build.node(conv, node.inputs(), 2);

  Edge* const x = node.input(0);
  Edge* const channels = build.op("Shape", {node.input(1)}, {{"end", 1}});
  const auto with_channel_axes = [&](Edge* sequences, Edge* sizes) {
    Edge* const shape = build.op("Concat", {build.op("Shape", {sequences}, {{"end", 2}}), sizes}, {{"axis", 0}});
    return build.op("Reshape", {sequences, shape}, {{"allowzero", 1}});
  };
  const auto channels_first = [&](Edge* sequences) {
    return sequences ? transposed_by(build, with_channel_axes(sequences, channels), {0, 2, 1}) : nullptr;
  };
  std::vector<Edge*> results =
      build.node(conv, {channels_first(x), node.input(1), node.input(2), channels_first(node.input(3))}, 2);
  for (Edge*& result : results)
    result = with_channel_axes(transposed_by(build, result, {0, 2, 1}), build.op("Shape", {x}, {{"start", 2}}));
  return results;
}

// Unlike the standard operator, it lets the queries and the keys have fewer heads than 'kv_num_heads'.
std::vector<Edge*> expand_linear_attention(const GraphBuilder& build, const Node& node) {
  refuse_if(node.attributes.flag("state_window"), "a 'state_window'");
  const int64_t query_heads = count_attribute(node.attributes, "q_num_heads");
  const int64_t heads = count_attribute(node.attributes, "kv_num_heads");
  const auto width_of = [&](Edge* x) { return build.op("Shape", {x}, {{"start", 2}}); };
  const auto joined = [&](std::vector<Edge*> sizes) { return build.op("Concat", std::move(sizes), {{"axis", 0}}); };
  Edge* const head_size = build.op("Div", {width_of(node.input(0)), build.ints({query_heads})});
  Edge* const width = build.op("Mul", {head_size, build.ints({heads})});
  const auto for_each_state = [&](Edge* x) {
    Edge* const split = build.op(
        "Reshape",
        {x, joined({build.ints({0, 0}), build.op("Div", {width_of(x), head_size}), build.ints({1}), head_size})});
    Edge* const repeated =
        build.op("Expand", {split, joined({build.op("Div", {width, width_of(x)}), build.ints({1})})});
    return build.op("Reshape", {repeated, joined({build.ints({0, 0}), width})});
  };
  std::vector<Edge*> inputs = node.inputs();
  if (query_heads < heads) inputs[0] = for_each_state(inputs[0]);
  inputs[1] = for_each_state(inputs[1]);
  Attributes attributes = without(node.attributes, {"state_window"});
  attributes.set({"q_num_heads", std::max(query_heads, heads)});
  return build.node({.op_type = "LinearAttention", .attributes = attributes}, inputs, 2);
}

std::vector<Edge*> expand_linear_attention_gate(const GraphBuilder& build, const Node& node) {
  Edge* const biased = build.op("Add", {as_type(build, node.input(0), kStateType), node.input(1)});
  Edge* const decay = build.op("Mul", {build.op("Softplus", {biased}), node.input(2)});
  return {build.cast(decay, node.input(0)->info.type), node.input(3) ? build.op("Sigmoid", {node.input(3)}) : nullptr};
}

std::vector<Edge*> expand_gated_rms_norm(const GraphBuilder& build, const Node& node) {
  Edge* const scale = as_type(build, node.input(1), kStateType);
  Edge* const shape = build.op("Concat", {build.ints({-1}), build.op("Shape", {scale})}, {{"axis", 0}});
  Edge* const rows = build.op("Reshape", {as_type(build, node.input(0), kStateType), shape});
  Edge* const normal = build.op("RMSNormalization", {rows, scale}, without(node.attributes, {"activation"}));
  const bool is_sigmoid = node.attributes.choice("activation", {"silu", "swish", "sigmoid"}) == 2;
  Edge* const gate = build.op(is_sigmoid ? "Sigmoid" : "Swish", {as_type(build, node.input(2), kStateType)});
  return {build.cast(build.op("Mul", {build.reshape_like(normal, node.input(0)), gate}), node.input(0)->info.type)};
}

// LinearAttention with its gates and normalizations, on operands that are split into heads, and a transposed state.
class GatedDeltaNet {
 public:
  GatedDeltaNet(const GraphBuilder& build, const Node& node) : build_(build), node_(node) {
    refuse_if(node.input(kOffsets), "packing sequences of several lengths");
    refuse_if(node.attributes.flag("state_update_capacity"), "a 'state_update_capacity'");
    refuse_if(!node.input(kKeys) || !node.input(kValues), "packing keys and values with the queries");
    const bool has_batch_axis = required_rank(node.input(kQueries), "the queries") == 4;
    batch_ = build.op("Shape", {has_batch_axis ? node.input(kQueries) : required_input(node, kState)}, {{"end", 1}});
    Edge* const tokens = build.op("Shape", {node.input(kQueries)}, {{"start", -3}, {"end", -2}});
    length_ = has_batch_axis ? tokens : build.op("Div", {tokens, batch_});
    token_axes_ = has_batch_axis ? 2 : 1;
  }

  std::vector<Edge*> expand() const {
    const int64_t key_heads = required_size(node_.input(kQueries), -2, "the number of heads");
    Attributes attributes{{"q_num_heads", key_heads},
                          {"kv_num_heads", key_heads},
                          {"v_num_heads", required_size(node_.input(kValues), -2, "the number of heads")},
                          {"scale", node_.attributes.real("scale", 0)},
                          {"update_rule", std::string(node_.attributes.text("update_rule", "gated_delta"))}};
    const std::vector<Edge*> results = build_.node(
        {.op_type = "LinearAttention", .attributes = std::move(attributes)},
        {merged(normalized(kQueries), kQueries), merged(normalized(kKeys), kKeys), merged(widened(kValues), kValues),
         transposed_by(build_, node_.input(kState), {0, 1, 3, 2}), merged(decay(), kDecay), merged(rates(), kRates)},
        2);
    return {build_.cast(build_.reshape_like(results[0], node_.input(kValues)), node_.input(kQueries)->info.type),
            transposed_by(build_, results[1], {0, 1, 3, 2})};
  }

 private:
  enum Input : uint8_t { kQueries, kKeys, kValues, kOffsets, kDecay, kRates, kState, kLogRate, kDecayBias };

  Edge* widened(Input input) const { return as_type(build_, node_.input(input), kStateType); }

  // As [batch, length, all heads].
  Edge* merged(Edge* x, Input like) const {
    if (!x) return nullptr;
    Edge* const width = build_.op("ReduceProd", {build_.op("Shape", {node_.input(like)}, {{"start", token_axes_}})});
    return build_.op("Reshape", {x, build_.op("Concat", {batch_, length_, width}, {{"axis", 0}})}, {{"allowzero", 1}});
  }

  Edge* normalized(Input input) const {
    Edge* const x = widened(input);
    if (!node_.attributes.flag("qk_l2_norm")) return x;
    Edge* const squares = build_.op("ReduceSumSquare", {x, build_.ints({-1})});
    return build_.op("Div", {x, build_.op("Sqrt", {build_.op("Add", {squares, build_.scalar(kStateType, 1e-12)})})});
  }

  Edge* decay() const {
    const size_t activation =
        node_.attributes.choice("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
    Edge* const raw = widened(kDecay);
    if (!raw || activation == 0) return raw;
    const bool is_for_each_key = required_rank(node_.input(kDecay), "the decay") > token_axes_ + 1;
    const auto by_head = [&](Input input) {
      Edge* const x = required_input(node_, input);
      return is_for_each_key
                 ? build_.op("Reshape",
                             {x, build_.ints({required_size(node_.input(kValues), -2, "the number of heads"), -1})})
                 : x;
    };
    Edge* const rate = build_.op("Exp", {by_head(kLogRate)});
    Edge* const biased = build_.op("Add", {raw, by_head(kDecayBias)});
    if (activation <= 2) return build_.op("Mul", {build_.op("Softplus", {biased}), build_.op("Neg", {rate})});
    return build_.op("Mul", {build_.op("Sigmoid", {build_.op("Mul", {biased, rate})}),
                             build_.scalar(kStateType, node_.attributes.real("gate_lower_bound", -5))});
  }

  Edge* rates() const {
    Edge* const raw = widened(kRates);
    return raw && node_.attributes.choice("beta_activation", {"none", "sigmoid"}) == 1 ? build_.op("Sigmoid", {raw})
                                                                                       : raw;
  }

  const GraphBuilder& build_;
  const Node& node_;
  Edge* batch_;
  Edge* length_;
  int64_t token_axes_;
};

}  // namespace

void add_contrib_linear_attention_ops(Registry& registry) {
  add_expansion(registry, "CausalConvWithState", {2, 4}, expand_causal_conv,
                "activation channels_last dilation ndim state_window", {1, 3});
  add_expansion(
      registry, "GatedDeltaNet", {1, 11},
      [](const GraphBuilder& build, const Node& node) { return GatedDeltaNet(build, node).expand(); },
      "beta_activation chunk_size gate_activation gate_lower_bound qk_l2_norm scale state_update_capacity update_rule",
      {1, 3});
  add_expansion(registry, "GatedRMSNorm", 3, expand_gated_rms_norm, "activation epsilon");
  add_expansion(registry, "LinearAttention", {3, 6}, expand_linear_attention,
                "chunk_size kv_num_heads q_num_heads scale state_window update_rule", {1, 2});
  add_expansion(registry, "LinearAttentionGate", {3, 4}, expand_linear_attention_gate, "", {1, 2});
}

}  // namespace ferrule
