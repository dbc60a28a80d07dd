#include "batching/batch_rules.h"

#include <algorithm>

#include "batching/harmless_padding.h"
#include "batching/independent_rows.h"
#include "compiler/engine_internals.h"
#include "passes/obstacle.h"

namespace ferrule {
namespace {

std::vector<bool> batched_inputs(const Model& model) {
  std::vector<bool> is_batched;
  for (const Edge* input : std::span(model.graph.inputs()).first(model.inputs.size())) {
    need(input->info.is_plain_tensor() && input->info.shape, "input '{}' is not a tensor of a known rank", input->name);
    is_batched.push_back(input->info.rank() > 0 && !input->info.dim(0).is_constant());
  }
  need(std::ranges::count(is_batched, true) > 0, "no input has a first axis of any size");
  return is_batched;
}

}  // namespace

std::optional<BatchRules> BatchRules::of(Model model, const Options& options) {
  adapt_model(model, options);
  simplify(model.graph, Optimization::kExtended);
  model.graph.remove_unused();
  std::optional<BatchRules> rules;
  try {
    std::vector<bool> is_batched = batched_inputs(model);
    require_independent_rows(model.graph, is_batched);
    rules = BatchRules{std::move(is_batched)};
    std::optional<PaddedInputs> padded = PaddedInputs::among(model.inputs);
    need(padded && !model.graph.inputs()[padded->mask]->info.dim(1).is_constant(), "it has no mask of any length");
    const auto has_rows = [&](size_t input) -> bool { return rules->is_batched[input]; };
    need(has_rows(padded->mask) && std::ranges::all_of(padded->tokens, has_rows), "the rows share an input of tokens");
    padded->zeroes_outputs = options.skip_padding;
    rules->padding = PaddingRules{*padded, require_harmless_padding(model.graph, *padded)};
  } catch (const Obstacle& obstacle) {
    options.logger.log(Severity::kVerbose,
                       format_text("requests are not {}: {}", rules ? "padded" : "joined", obstacle.what()));
  }
  return rules;
}

}  // namespace ferrule
