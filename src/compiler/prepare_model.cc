// Applies the options that change a model's graph, up to the point where it is placed on devices.
#include <algorithm>

#include "compiler/engine_internals.h"
#include "core/function_ref.h"
#include "ops/custom.h"
#include "ops/registry.h"
#include "passes/optimize.h"

namespace ferrule {
namespace {

void add_extra_outputs(Model& model, std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (std::ranges::count(model.outputs, name, &ValueSpec::name) > 0) continue;
    Edge* const edge = name.empty() ? nullptr : find_edge(model.graph, name);
    check(edge != nullptr, "'{}' cannot be an extra output: the model's main graph has no such tensor", name);
    model.graph.add_output(edge);
    model.outputs.push_back({.name = name});
  }
}

void fix_sizes(Model& model, const std::map<std::string, int64_t>& sizes) {
  for (const auto& [name, size] : sizes) check(size >= 0, "the size of '{}' cannot be fixed at {}", name, size);
  const auto fix = [&](ValueSpec& spec) {
    bool has_changed = false;
    for (Dimension& axis : spec.shape ? std::span(*spec.shape) : std::span<Dimension>()) {
      const auto found = sizes.find(sizes.contains(axis.name) ? axis.name : axis.denotation);
      if (found == sizes.end() || found->first.empty() || axis.size != Dimension::kDynamic) continue;
      axis = {.size = found->second, .denotation = axis.denotation};
      has_changed = true;
    }
    return has_changed;
  };
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (fix(model.inputs[i])) model.graph.inputs()[i]->info = ValueInfo::of(model.inputs[i]);
  }
  std::ranges::for_each(model.outputs, fix);
}

std::optional<PaddedInputs> padded_inputs_of(const Model& model, const Options& options) {
  std::optional<PaddedInputs> padded = PaddedInputs::among(model.inputs);
  check(padded || !options.skip_padding,
        "skip_padding needs exactly one input of [batch, tokens] with 'mask' in its name, but the inputs are {}",
        join(model.inputs, ", ", [](const ValueSpec& input) { return format_text("'{}'", input.name); }));
  if (padded) padded->zeroes_outputs = options.skip_padding;
  return padded;
}

}  // namespace

void adapt_model(Model& model, const Options& options) {
  for_each_graph(model.graph, [&](Graph& graph) { graph.limits = options.limits; });
  add_extra_outputs(model, options.extra_outputs);
  fix_sizes(model, options.fixed_sizes);
  resolve_custom_operators(model.graph, options.operators, &model);
  require_supported_operators(model.graph);
}

void prepare_model(Model& model, const Options& options, Target target) {
  adapt_model(model, options);
  const std::optional<PaddedInputs> padded = padded_inputs_of(model, options);
  try {
    optimize(model.graph, options.optimization, options.precision, target, options.logger, padded);
  } catch (const Error& error) {
    // No caller has given any data yet, so an operand that does not fit is the model's fault.
    rethrow_recoded(error, ErrorCode::kInvalidArgument, ErrorCode::kInvalidModel);
  }
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    ValueSpec& spec = model.outputs[i];
    if (spec.type == DataType::kUndefined) spec = spec_of(model.graph.outputs()[i]->info, spec.name);
  }
}

}  // namespace ferrule
