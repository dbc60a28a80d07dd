#include "generation/decoder.h"

#include <algorithm>
#include <map>

#include "engine_file/engine_reader.h"
#include "generation/decoder_inputs.h"
#include "generation/export_names.h"
#include "generation/kv_cache_rewrite.h"
#include "generation/length_thresholds.h"
#include "graph/builder.h"
#include "ops/custom.h"
#include "ops/registry.h"
#include "passes/optimize.h"

namespace ferrule {
namespace {

using Role = Decoder::Role;

// The first size that is left open is that of the batch, and the others are lengths.
Shape empty_shape(const ValueSpec& past, const Edge* present) {
  check(past.shape.has_value(), "the model does not declare the shape of '{}'", past.name);
  const Node* const join = present ? present->producer() : nullptr;
  const ValueInfo update = join && join->is("TensorScatter") ? join->input(1)->info : ValueInfo();
  Shape shape;
  bool has_batch = !past.shape->empty() && past.shape->front().size == 1;
  for (const Dimension& dimension : *past.shape) {
    const Dim known = dimension.size >= 0 ? dimension.size : shape.size() == 3 ? update.dim(3) : Dim();
    shape.push_back(known.is_constant() ? known.value() : std::exchange(has_batch, true) ? 0 : 1);
  }
  return shape;
}

/// Makes of an exported model one for generating. A branch is the outputs for one value of `kBranchInput`.
class DecoderBuilder {
 public:
  DecoderBuilder(const Model& source, const Options& options) : source_(source), options_(options) {
    for (const ValueSpec& spec : source.inputs) {
      const bool is_state = state_name(spec.name).has_value();
      if (!is_state && !role_of(spec.name) && spec.name != kBranchInput) {
        fail(ErrorCode::kUnsupported,
             "a Generator does not know what to give the input '{}'; run this model with a Session", spec.name);
      }
      has_past_ |= is_state;
      if (spec.name != kBranchInput) add_input(spec);
    }
    check(token_ids_ && token_ids_->info.rank() == 2, "the model has no input 'input_ids' of rank 2; its inputs are {}",
          names_of(source.inputs));
    for (const ConstantPtr& constant : source.defaults) defaults_.push_back(model_.graph.add_constant(constant));
  }

  void build(Decoders& decoders) {
    const bool is_merged = std::ranges::count(source_.inputs, kBranchInput, &ValueSpec::name) > 0;
    std::vector<Branch> branches{add_branch(has_past_)};
    if (is_merged) branches.push_back(add_branch(false));
    Graph& graph = model_.graph;
    stop_evictions(graph);
    resolve_custom_operators(graph, options_.operators);
    require_supported_operators(graph);
    simplify(graph, options_.optimization);
    decoders.length_thresholds.merge(find_length_thresholds(graph));
    decoders.is_dynamically_quantized |= std::ranges::count(graph.nodes(), "DynamicQuantizeLinear", &Node::op_type) > 0;
    for (Branch& branch : branches) finish(branch);
    simplify(graph, options_.optimization);
    KvCacheRewrite::run_prologue_first(graph);

    // Each branch reads only some of the inputs.
    for (const Edge* input : graph.inputs())
      model_.inputs.emplace_back(spec_of(input->info, input->name)).is_optional = true;
    const Engine engine = EngineInternals::compile(std::move(model_), options_);
    for (Branch& branch : branches) {
      (branch.reads_past ? decoders.with_past : decoders.without_past) =
          Decoder{engine, branch.logits, inputs_, std::move(branch.states)};
    }
  }

 private:
  struct Branch {
    bool reads_past;
    std::string logits{};
    std::vector<Decoder::State> states{};
  };

  void add_input(const ValueSpec& spec) {
    Edge* const edge = model_.graph.add_input(spec.name, info_for_one_text(spec));
    const std::optional<Role> role = role_of(spec.name);
    if (role) inputs_.push_back({spec, *role});
    if (role == Role::kTokens) token_ids_ = edge;
  }

  std::string add_output(const std::string& name, bool reads_past, Edge* edge) {
    model_.graph.add_output(edge);
    return model_.outputs.emplace_back(ValueSpec{.name = reads_past ? name : "first:" + name}).name;
  }

  size_t output_position(std::string_view name) const {
    return std::ranges::find(model_.outputs, name, &ValueSpec::name) - model_.outputs.begin();
  }

  Branch add_branch(bool reads_past) {
    Graph& graph = model_.graph;
    std::vector<Edge*> inputs;
    for (const ValueSpec& spec : source_.inputs) {
      const Shape shape(spec.shape ? spec.shape->size() : 1, 1);
      inputs.push_back(spec.name == kBranchInput
                           ? graph.add_constant(Constant::of(Tensor::of<bool>(shape, {reads_past})))
                           : find_edge(graph, spec.name));
    }
    inputs.insert(inputs.end(), defaults_.begin(), defaults_.end());
    const std::vector<Edge*> results = graph.add_copy_of(source_.graph, inputs);
    const size_t logits = std::ranges::find(source_.outputs, "logits", &ValueSpec::name) - source_.outputs.begin();
    check(logits < results.size(), "the model has no output 'logits'; its outputs are {}", names_of(source_.outputs));
    Branch branch{reads_past, add_output("logits", reads_past, results[logits])};

    std::map<std::string_view, Decoder::State> states;
    for (const ValueSpec& spec : source_.inputs) {
      if (const auto name = state_name(spec.name); name && reads_past) states[*name].past = spec.name;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const std::optional<std::string_view> name = state_name(source_.outputs[i].name);
      if (!name || (reads_past && (is_of_encoder(*name) || !states.contains(*name)))) continue;
      states[*name].present = add_output(source_.outputs[i].name, reads_past, results[i]);
    }
    for (auto& [name, state] : states) {
      check(!state.present.empty() || is_of_encoder(name), "the model has no output that continues its input '{}'",
            state.past);
      state.name = name;
      branch.states.push_back(std::move(state));
    }
    return branch;
  }

  void finish(Branch& branch) {
    Graph& graph = model_.graph;
    std::vector<Edge*> outputs = graph.outputs();
    Edge*& logits = outputs[output_position(branch.logits)];
    const GraphBuilder build(graph);
    // The next simplification moves this up, so that the other positions are not computed.
    if (logits->info.rank() == 3) logits = build.op("Gather", {logits, build.ints({-1})}, {{"axis", 1}});
    logits = build.cast(logits, DataType::kFloat32);
    graph.set_outputs(outputs);
    if (!branch.reads_past) return;

    std::vector<KvCacheRewrite::Pair> pairs;
    for (const Decoder::State& state : branch.states) {
      if (!state.present.empty()) pairs.push_back({find_edge(graph, state.past), output_position(state.present)});
    }
    KvCacheRewrite(graph, token_ids_).apply(pairs);
    auto pair = pairs.begin();
    for (Decoder::State& state : branch.states) {
      if (state.present.empty()) continue;
      state.is_in_place = pair->is_in_place;
      state.type = pair->past->info.type;
      state.empty_shape = empty_shape(spec_of(pair->past->info, state.past), graph.outputs()[pair->present]);
      ++pair;
    }
  }

  const Model& source_;
  const Options& options_;
  Model model_;
  std::vector<Decoder::Input> inputs_;
  std::vector<Edge*> defaults_;
  Edge* token_ids_ = nullptr;
  bool has_past_ = false;
};

}  // namespace

void Decoders::load(const std::filesystem::path& path, const Options& options) {
  onnx::ByteSource source(path);
  const ModelFile file = read_model_file(source, options);
  try {
    DecoderBuilder(file.model, file.completed(options)).build(*this);
  } catch (...) {
    rethrow_with_context(source.description());
  }
}

}  // namespace ferrule
