#include "core/convert.h"
#include "ops/kernel_context.h"
#include "ops/shape_context.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

void if_rule(ShapeContext& context) {
  const std::vector<ValueInfo> then_outputs = context.infer_subgraph("then_branch", {});
  const std::vector<ValueInfo> else_outputs = context.infer_subgraph("else_branch", {});
  check(then_outputs.size() == context.num_outputs() && else_outputs.size() == context.num_outputs(),
        "it has {} outputs, but its branches have {} and {}", context.num_outputs(), then_outputs.size(),
        else_outputs.size());
  for (size_t i = 0; i < then_outputs.size(); ++i) context.output(i) = either(then_outputs[i], else_outputs[i]);
}

void if_kernel(KernelContext& context) {
  const bool condition = to_int(context.input(0)) != 0;
  std::vector<Value> results = context.run_subgraph(condition ? "then_branch" : "else_branch", {});
  for (size_t i = 0; i < results.size(); ++i) context.set_output(i, std::move(results[i]));
}

}  // namespace

void add_conditional_ops(Registry& registry) {
  registry.add({.name = "If",
                .outputs = {0, Arity::kAny},
                .attributes = "then_branch else_branch",
                .shape_rule = if_rule,
                .kernel = if_kernel,
                .traits = kDynamic});
}

}  // namespace ferrule
