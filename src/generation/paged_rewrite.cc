#include "generation/paged_rewrite.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "core/convert.h"
#include "core/strided.h"
#include "generation/cached_attention.h"
#include "generation/cross_projections.h"
#include "generation/decoder_inputs.h"
#include "generation/export_names.h"
#include "generation/length_thresholds.h"
#include "generation/sequence_regions.h"
#include "ops/custom.h"
#include "ops/interpreter.h"
#include "ops/standard/slicing.h"
#include "passes/attention.h"
#include "passes/axis_flow.h"
#include "passes/obstacle.h"
#include "passes/optimize.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

using Role = Decoder::Role;

struct Lengths {
  int64_t past;
  int64_t count;
  int64_t encoded;
};

// The first three settle how a size follows from the past and the count, and the last checks that.
constexpr std::array<Lengths, 4> kProbedLengths{{{11, 7, 13}, {12, 7, 13}, {11, 8, 13}, {3, 5, 17}}};

class PagedRewrite {
 public:
  PagedRewrite(const Model& with_past, const Model& without_past, const Options& options,
               std::optional<DataType> cache_type)
      : options_(options) {
    copy_model(with_past);
    stop_evictions(graph_);
    resolve_custom_operators(graph_, options.operators);
    require_supported_operators(graph_);
    simplify(graph_, options.optimization);
    drop_unread_encoder_inputs();
    result_.length_thresholds = find_length_thresholds(graph_);
    const std::vector<CachedAttention> attentions = find_attentions();
    const std::vector<Probe> probes = probe_all();
    for (const CachedAttention& attention : attentions) require_causal(attention, probes.front());
    work_out_sizes(probes);
    const bool is_narrow = !pasts_.empty() && pasts_.front()->info.type == DataType::kFloat16;
    replace(attentions, cache_type.value_or(is_narrow ? DataType::kFloat16 : DataType::kFloat32));
    simplify(graph_, options.optimization);
    need(std::ranges::none_of(pasts_, &Edge::is_used), "something besides attention reads its past");
    if (!states_.empty() || !encoded_.empty()) isolate_own_inputs();
    gather_rotary_tables();
    split();
    require_same_in_any_piece();
    if (!encoded_.empty()) result_.projections = cross_projections(without_past, encoded_, options);
  }

  PagedModel result() && { return std::move(result_); }

 private:
  void copy_model(const Model& source) {
    graph_.limits = options_.limits;
    std::vector<Edge*> inputs(source.inputs.size());
    const auto add_inputs = [&](auto is_next) {
      std::vector<Edge*> added;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const ValueSpec& spec = source.inputs[i];
        if (!inputs[i] && is_next(spec))
          added.push_back(inputs[i] = graph_.add_input(spec.name, info_for_one_text(spec)));
      }
      return added;
    };
    add_inputs([&](const ValueSpec& spec) {
      const std::optional<Role> role = role_of(spec.name);
      if (role != Role::kTokens && role != Role::kMask && role != Role::kPositions) return false;
      result_.roles.push_back({spec, role.value_or(Role())});
      return true;
    });
    filled_ = graph_.add_input("cache:filled", {.type = DataType::kFloat32, .shape = Dims{Dim(), 0}});
    encoded_ = add_inputs([](const ValueSpec& spec) {
      return is_of_encoder(spec.name) && (role_of(spec.name) || state_name(spec.name));
    });
    pasts_ = add_inputs([](const ValueSpec& spec) { return state_name(spec.name).has_value(); });
    batch_ = graph_.add_input("cache:batch", ValueInfo::of(DataType::kUInt8, {sizeof(PagedStep)}));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueSpec& spec = source.inputs[i];
      if (role_of(spec.name) == Role::kTokens) tokens_ = inputs[i];
      if (inputs[i]) continue;
      need(spec.name == kBranchInput || role_of(spec.name) == Role::kLogitsToKeep, "it has the input '{}'", spec.name);
      const Shape shape(spec.shape ? spec.shape->size() : 1, 1);
      const Tensor value = Tensor::of<int64_t>(shape, {spec.name == kBranchInput ? 1 : 0});
      inputs[i] = GraphBuilder(graph_).constant(converted(value, spec.type));
    }
    need(!pasts_.empty(), "it takes no past");
    need(tokens_ && tokens_->info.rank() == 2 && !tokens_->info.dim(1).is_constant(),
         "it takes a fixed number of tokens");
    for (const ConstantPtr& constant : source.defaults) inputs.push_back(graph_.add_constant(constant));
    add_outputs(source, graph_.add_copy_of(source.graph, inputs));
  }

  // A past of a fixed size is a recurrent state. The outputs are the logits, and then each one's next value.
  void add_outputs(const Model& source, std::span<Edge* const> results) {
    const size_t logits = std::ranges::find(source.outputs, "logits", &ValueSpec::name) - source.outputs.begin();
    need(logits < results.size(), "it has no logits");
    graph_.add_output(results[logits]);
    for (Edge* past : std::exchange(pasts_, {})) {
      const auto continues = [&](const ValueSpec& output) { return state_name(output.name) == state_name(past->name); };
      const size_t present = std::ranges::find_if(source.outputs, continues) - source.outputs.begin();
      need(present < results.size(), "nothing continues '{}'", past->name);
      const std::optional<Shape> shape = past->info.static_shape();
      (shape ? states_ : pasts_).push_back(past);
      if (!shape) continue;
      graph_.add_output(results[present]);
      result_.initial_state.push_back(Tensor::zeros(past->info.type, *shape));
    }
  }

  // A merged decoder takes the encoder's states for its other branch.
  void drop_unread_encoder_inputs() {
    const bool has_encoder = !encoded_.empty();
    for (size_t i = graph_.inputs().size(); i-- > 0;) {
      if (!graph_.inputs()[i]->is_used() && std::erase(encoded_, graph_.inputs()[i]) > 0) graph_.remove_input(i);
    }
    need(has_encoder != encoded_.empty(), "its decoder with a past does not read the encoder");
  }

  std::vector<CachedAttention> find_attentions() {
    std::vector<CachedAttention> attentions;
    std::vector<Edge*> unread = pasts_;
    for (Node& node : graph_.nodes()) {
      const std::optional<CachedAttention> found = node.def ? CachedAttention::at(graph_, node, unread) : std::nullopt;
      if (!found) continue;
      for (size_t i = 0; i < 2; ++i) {
        const ValueInfo& update = (i == 0 ? found->inputs.keys : found->inputs.values)->info;
        past_sizes_[found->pasts.at(i)] = {update.dim(1).value(), update.dim(3).value()};
        std::erase(unread, found->pasts.at(i));
      }
      attentions.push_back(*found);
    }
    need(unread.empty(), "'{}' is not the past of an attention of a known form", unread.empty() ? "" : unread[0]->name);
    return attentions;
  }

  std::vector<Probe> probe_all() const {
    std::vector<Probe> probes;
    probes.reserve(kProbedLengths.size());
    for (const Lengths lengths : kProbedLengths) probes.push_back(probe_at(lengths));
    return probes;
  }

  Probe probe_at(Lengths lengths) const {
    std::vector<Probe::Input> inputs;
    for (const Edge* input : graph_.inputs()) inputs.push_back({input->info});
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Edge* const input = graph_.inputs()[i];
      if (i < result_.roles.size()) {
        const Tensor value = value_for(result_.roles[i], lengths.past, lengths.count);
        inputs[i] = {ValueInfo::of(value), input == tokens_ ? Tensor() : value};
      } else if (input == filled_) {
        inputs[i].info.shape = Dims{lengths.past, 0};
      } else if (const auto sizes = past_sizes_.find(input); sizes != past_sizes_.end()) {
        inputs[i].info.shape = Dims{1, sizes->second.first, lengths.past, sizes->second.second};
      } else if (std::optional<Dims>& shape = inputs[i].info.shape) {
        std::ranges::replace_if(*shape, [](const Dim& size) { return !size.is_constant(); }, Dim(lengths.encoded));
      }
    }
    std::optional<Probe> probe = Probe::of(graph_, inputs, Composites::kKeep);
    need(probe.has_value(), "it does not take {} tokens after {}", lengths.count, lengths.past);
    return *std::move(probe);  // NOLINT(bugprone-unchecked-optional-access)
  }

  static void require_causal(const CachedAttention& attention, const Probe& probe) {
    const int64_t past = kProbedLengths.front().past;
    const int64_t count = kProbedLengths.front().count;
    const auto is = [&](const Edge* edge, int64_t value) {
      return probe.value(edge) && to_int(probe.value(edge)->load()) == value;
    };
    const std::string name = describe(*attention.last);
    need(!attention.key_counts || is(attention.key_counts, past + count), "{} does not see all keys", name);
    const bool is_positional = attention.is_causal || attention.attributes.window >= 0;
    need(!is_positional || is(attention.query_offsets, past), "the queries of {} do not follow the past", name);
    need(!attention.addend || probe.value(attention.addend), "the mask of {} depends on the tokens", name);
    need(attention.is_causal || attention.addend, "{} is not causal", name);
    if (!attention.addend) return;
    const Tensor addend = probe.value(attention.addend)->load();
    need(addend.rank() <= 4 && (addend.rank() == 0 || addend.dim(-1) == 1 || addend.dim(-1) == past + count),
         "the mask of {} has an unknown form", name);
    const Shape scores{1, addend.rank() >= 3 ? addend.dim(-3) : 1, count, past + count};
    const Strides strides = broadcast_strides(addend.shape(), scores);
    for (int64_t i = 0; i < element_count(scores) && !attention.is_causal; ++i) {
      const bool is_future = i % scores[3] > past + i / scores[3] % count;
      need(!is_future || addend.values<float>()[offset_at(i, scores, strides)] <= -5e3F, "{} is not causal", name);
    }
  }

  // The prologue must not wait for the layers to learn a size, so the shapes of their tensors become formulas.
  void work_out_sizes(std::span<const Probe> probes) {
    std::vector<Edge*> sources = pasts_;
    sources.push_back(tokens_);
    const std::vector<bool> is_activation = reached_from(graph_, sources, /*by_sizes=*/false);
    std::vector<Node*> readers;
    for (Node& node : graph_.nodes()) {
      if (node.is("Shape") && node.input(0) != tokens_ && is_activation[node.input(0)->id()]) readers.push_back(&node);
    }
    for (Node* reader : readers) {
      const Edge* const x = reader->input(0);
      need(std::ranges::all_of(probes, [&](const Probe& probe) { return probe.shape(x); }), "{} depends on the tokens",
           describe(*reader));
      const GraphBuilder build(graph_, *reader);
      std::vector<Edge*> sizes;
      for (size_t axis = 0; axis < probes[0].shape(x)->size(); ++axis) {
        const auto size_in = [&](size_t probe) { return (*probes[probe].shape(x))[axis]; };
        const int64_t per_past = size_in(1) - size_in(0);
        const int64_t per_token = size_in(2) - size_in(0);
        const auto rest_in = [&](size_t probe) {
          return size_in(probe) - per_past * kProbedLengths.at(probe).past - per_token * kProbedLengths.at(probe).count;
        };
        need(rest_in(0) == rest_in(3), "{} does not grow evenly with the text", describe(*reader));
        Edge* size = build.ints({rest_in(0)});
        const auto add = [&](int64_t factor, Edge* measured, int64_t measured_axis) {
          if (factor == 0) return;
          Edge* const length = build.op("Shape", {measured}, {{"start", measured_axis}, {"end", measured_axis + 1}});
          size = build.op("Add", {size, build.op("Mul", {length, build.ints({factor})})});
        };
        add(per_past, filled_, 0);
        add(per_token, tokens_, 1);
        sizes.push_back(size);
      }
      Edge* const shape = sizes.empty() ? build.ints({}) : build.op("Concat", sizes, {{"axis", 0}});
      graph_.replace_uses(reader->output(), part_of_shape(build, *reader, shape));
    }
  }

  // Has the prologue compute an edge, and returns its position among a sequence's values.
  int64_t add_value(Edge* edge) {
    graph_.add_output(edge);
    return value_count_++;
  }

  void replace(std::span<const CachedAttention> attentions, DataType cache_type) {
    std::vector<Edge*> results;
    for (const CachedAttention& attention : attentions) {
      const GraphBuilder build(graph_, *attention.last);
      PagedAttentionAttributes attributes = attention.attributes;
      attributes.cache_type = cache_type;
      attributes.layer = std::ssize(result_.attentions);
      const auto [kv_heads, depth] = past_sizes_.at(attention.pasts[0]);
      result_.attentions.push_back({attention.addend ? add_value(attention.addend) : PagedModel::Layer::kNone,
                                    attributes.window,
                                    kv_heads,
                                    {depth, past_sizes_.at(attention.pasts[1]).second, cache_type}});
      const auto floats = [&](Edge* x) { return build.cast(x, DataType::kFloat32); };
      const PagedAttentionInputs& in = attention.inputs;
      results.push_back(build_paged_attention(
          build, {floats(in.queries), floats(in.keys), floats(in.values), batch_, in.sinks}, attributes));
    }
    for (size_t i = 0; i < results.size(); ++i) graph_.replace_uses(attentions[i].last->output(), results[i]);
    graph_.remove_unused();
  }

  void isolate_own_inputs() {
    const std::vector<Probe> probes = probe_all();
    std::vector<SequenceInput> inputs;
    for (Edge* state : states_) {
      Edge* const next = graph_.outputs()[1 + inputs.size()];
      const auto keeps_size = [&](const Probe& probe) {
        return probe.shape(next) && *probe.shape(next) == *probe.shape(state);
      };
      need(std::ranges::all_of(probes, keeps_size) && next->info.type == state->info.type, "'{}' changes its shape",
           state->name);
      inputs.push_back({state, next});
    }
    for (Edge* input : encoded_) {
      if (role_of(input->name) != Role::kEncoderMask) inputs.push_back({input});
    }
    isolate_sequence_regions(graph_, tokens_, batch_, inputs, probes, [&](Edge* edge) { return add_value(edge); });
    std::vector<Edge*> outputs = graph_.outputs();
    outputs.erase(outputs.begin() + 1, outputs.begin() + 1 + std::ssize(states_));
    graph_.set_outputs(outputs);
    graph_.remove_unused();
  }

  // A table that the lengths choose, as LongRoPE's, may differ between the sequences of a step.
  void gather_rotary_tables() {
    for (Node& node : graph_.nodes()) {
      if (!node.is("RotaryEmbedding") || !node.input(3) || (node.input(1)->constant() && node.input(2)->constant()))
        continue;
      const GraphBuilder build(graph_, node);
      graph_.set_inputs(node, {node.input(0), build.op("Gather", {node.input(1), node.input(3)}),
                               build.op("Gather", {node.input(2), node.input(3)})});
    }
    simplify(graph_, options_.optimization);
  }

  // Walks back from the logits, and returns the edges that the layers take from the prologue.
  std::vector<Edge*> follow_tokens() {
    const int64_t count = kProbedLengths.front().count;
    const Probe probe = probe_at(kProbedLengths.front());
    const Probe other = probe_at(kProbedLengths[3]);
    const std::vector<bool> is_activation = reached_from(graph_, std::array{tokens_}, /*by_sizes=*/false);
    std::vector<Edge*> of_sequence = graph_.inputs();
    std::erase_if(of_sequence, [&](const Edge* input) { return input == tokens_ || input == batch_; });
    const std::vector<bool> depends_on_past = reached_from(graph_, of_sequence, /*by_sizes=*/true);

    const Edge* const logits = graph_.outputs()[0];
    const Shape* const result = probe.shape(logits);
    need(result && result->size() == 3 && (*result)[0] == 1 && (*result)[1] == count,
         "it does not give the logits of each token");
    std::vector<std::optional<FlatAxis>> axes(graph_.edge_count());
    axes[logits->id()] = FlatAxis::of(*result, 1);
    // Such as the part of a head that a whole rotation leaves over.
    const auto is_empty = [&](const Edge* edge) {
      return probe.shape(edge) && element_count(*probe.shape(edge)) == 0 &&
             (edge->constant() || is_activation[edge->id()]);
    };
    std::vector<Edge*> cuts;
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      for (const Edge* output : node.outputs()) {
        if (!output || !axes[output->id()] || !is_activation[output->id()]) continue;
        for (size_t i = 0; i < node.inputs().size(); ++i) {
          Edge* const input = node.input(i);
          if (!input || input == batch_ || is_empty(input)) continue;
          const AxisSource source = trace_axis(probe, node, output, axes[output->id()].value_or(FlatAxis()), i);
          const bool is_size =
              node.def->shape_inputs.contains(i) && !depends_on_past[input->id()] && !is_activation[input->id()];
          if (source.kind == AxisSource::Kind::kShared && (input->constant() || is_size)) continue;
          need(source.kind == AxisSource::Kind::kOwnPart && !input->constant() &&
                   axes[input->id()].value_or(source.axis) == source.axis,
               "{} may not treat each token by itself", describe(node));
          if (std::exchange(axes[input->id()], source.axis) || is_activation[input->id()]) continue;
          Shape shape = *probe.shape(input);
          size_t axis = 0;
          while (axis < shape.size() && FlatAxis::of(shape, axis) != source.axis) ++axis;
          need(axis < shape.size(), "{} has the tokens merged with another axis", describe(node));
          shape[axis] = kProbedLengths[3].count;
          need(other.shape(input) && *other.shape(input) == shape, "{} reads something as long as the past",
               describe(node));
          cuts.push_back(input);
          result_.token_axes.push_back(static_cast<int64_t>(axis));
          shape[axis] = -1;
          cut_shapes_.push_back(shape);
        }
      }
    }
    for (const Edge* value : std::span(graph_.outputs()).subspan(1))
      need(!is_activation[value->id()], "a mask depends on the tokens");
    return cuts;
  }

  void split() {
    const std::vector<Edge*> cuts = follow_tokens();
    std::vector<Edge*> outputs = graph_.outputs();
    outputs.insert(outputs.begin() + 1, cuts.begin(), cuts.end());
    graph_.set_outputs(outputs);

    Graph& prologue = result_.prologue = graph_.clone();
    prologue.set_outputs(std::vector(prologue.outputs().begin() + 1, prologue.outputs().end()));
    prologue.remove_unused();
    for (size_t i = graph_.inputs().size(); i-- > 0;) {
      if (graph_.inputs()[i] == batch_ || past_sizes_.contains(graph_.inputs()[i])) prologue.remove_input(i);
    }
    for_each_graph(prologue, [](Graph& graph) {
      for (Node& node : graph.nodes()) {
        for (Edge* input : std::vector(node.inputs())) {
          if (input && input->constant() && !input->value())
            graph.replace_uses(input, GraphBuilder(graph).constant(input->constant()->load()));
        }
      }
    });

    Graph& layers = result_.layers.graph;
    layers.limits = options_.limits;
    Edge* const tokens = layers.add_input("tokens", {.type = tokens_->info.type, .shape = Dims{1, Dim()}});
    std::vector<Edge*> inputs(graph_.inputs().size());
    Edge* const batch = layers.add_input("batch", batch_->info);
    Edge* const rows = layers.add_input("rows", {.type = DataType::kInt64, .shape = Dims(1)});
    const GraphBuilder build(layers);
    std::vector<Edge*> stand_ins;
    for (size_t i = 0; i < cuts.size(); ++i) {
      Dims sizes = to_dims(cut_shapes_[i]);
      const int64_t axis = result_.token_axes[i];
      sizes[axis] = Dim();
      Edge* const joined =
          layers.add_input(format_text("prologue:{}", i), {.type = cuts[i]->info.type, .shape = sizes});
      // This tells inference that it has as many tokens as the rest.
      const std::span<const int64_t> shape(cut_shapes_[i]);
      Edge* const exact = build.op("Concat",
                                   {build.ints(shape.first(axis)), build.op("Shape", {tokens}, {{"start", 1}}),
                                    build.ints(shape.subspan(axis + 1))},
                                   {{"axis", 0}});
      stand_ins.push_back(build.op("Reshape", {joined, exact}));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Edge* const input = graph_.inputs()[i];
      inputs[i] = input == tokens_ ? tokens : input == batch_ ? batch : layers.add_input(input->name, input->info);
    }
    const std::vector<Edge*> results = layers.add_copy_of(graph_, inputs);
    layers.add_output(results[0]);
    for (size_t i = 0; i < cuts.size(); ++i) layers.replace_uses(results[1 + i], stand_ins[i]);
    layers.remove_unused();
    for (size_t kept = PagedModel::kFirstFromPrologue + cuts.size(); layers.inputs().size() > kept;) {
      need(!layers.inputs().back()->is_used(), "its layers read '{}'", layers.inputs().back()->name);
      layers.remove_input(layers.inputs().size() - 1);
    }
    simplify(layers, options_.optimization);
    Edge* const logits = layers.outputs()[0];
    layers.set_outputs({});
    layers.add_output(build.cast(gather_rows_early(layers, logits, rows), DataType::kFloat32));
    layers.remove_unused();
    for (const Edge* input : layers.inputs()) result_.layers.inputs.push_back(spec_of(input->info, input->name));
    result_.layers.outputs.push_back({.name = "logits"});
  }

  // A rotary table that is scaled by the length so far would make a token depend on how its text is cut into pieces.
  void require_same_in_any_piece() const {
    constexpr int64_t kFarthest = int64_t{1} << 20;
    const size_t count = result_.token_axes.size();
    Graph trial = result_.prologue.clone();
    trial.set_outputs(std::vector(trial.outputs().begin(), trial.outputs().begin() + static_cast<ptrdiff_t>(count)));
    trial.remove_unused();
    Interpreter interpreter;
    interpreter.limits.tensor_bytes = kFarthest * sizeof(int64_t);
    const std::vector<Tensor> encoded(encoded_.size(), Tensor::zeros(DataType::kFloat32, {0}));
    for (int64_t past = 5; past < kFarthest; past *= 2) {
      if (result_.length_thresholds.contains(past + 2)) continue;
      std::array<std::vector<Value>, 2> pieces;
      try {
        for (const int64_t tokens : {1, 2})
          pieces.at(tokens - 1) = interpreter.run(trial, result_.prologue_inputs(past, tokens, encoded, {}));
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kCancelled) throw;
        return;  // The model does not get that far.
      }
      for (size_t i = 0; i < count; ++i) {
        const Tensor& alone = pieces[0][i].tensor();
        const Tensor first = cut(pieces[1][i].tensor(), result_.token_axes[i], 0, 1);
        need(first.shape() == alone.shape() && std::memcmp(first.data(), alone.data(), alone.byte_size()) == 0,
             "its positions depend on the tokens that follow");
      }
    }
  }

  const Options& options_;
  Graph graph_;
  Edge* tokens_ = nullptr;
  Edge* filled_ = nullptr;
  Edge* batch_ = nullptr;
  std::vector<Edge*> pasts_;  // Of keys and values.
  std::vector<Edge*> states_;
  std::vector<Edge*> encoded_;
  int64_t value_count_ = 0;
  std::map<const Edge*, std::pair<int64_t, int64_t>> past_sizes_;  // The heads, and their size.
  std::vector<Shape> cut_shapes_;                                  // With -1 for the tokens.
  PagedModel result_;
};

}  // namespace

std::vector<Value> PagedModel::prologue_inputs(int64_t past, int64_t count, std::span<const Tensor> encoded,
                                               std::span<const Tensor> state) const {
  std::vector<Value> inputs;
  inputs.reserve(prologue.inputs().size());
  for (const Decoder::Input& input : roles) inputs.emplace_back(value_for(input, past, count));
  inputs.emplace_back(Tensor::empty(DataType::kFloat32, {past, 0}));
  std::ranges::copy(encoded, std::back_inserter(inputs));
  std::ranges::copy(state.empty() ? initial_state : state, std::back_inserter(inputs));
  return inputs;
}

std::variant<PagedModel, std::string> rewrite_for_paging(const Model& with_past, const Model& without_past,
                                                         const Options& options, std::optional<DataType> cache_type) {
  try {
    return PagedRewrite(with_past, without_past, options, cache_type).result();
  } catch (const Obstacle& obstacle) {
    return obstacle.what();
  }
}

}  // namespace ferrule
