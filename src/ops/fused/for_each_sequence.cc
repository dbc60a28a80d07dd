#include "ops/fused/for_each_sequence.h"

#include <algorithm>
#include <cstring>

#include "core/paged_batch.h"
#include "ops/fused/fused.h"
#include "ops/kernel_context.h"
#include "ops/shape_context.h"
#include "ops/standard/slicing.h"

namespace ferrule {
namespace {

constexpr std::string_view kForEachSequence = "ForEachSequence";

// The attribute is not called "body", which would make this a fused node that passes its inputs on as they are.
// The body has inputs of its own, whose symbols would mean nothing in this inference.
void for_each_sequence_rule(ShapeContext& context) {
  const auto& own = context.prepared<ForEachSequenceAttributes>();
  std::vector<ValueInfo> inputs;
  for (const Edge* input : context.attributes().graph("each").inputs()) {
    ValueInfo& info = inputs.emplace_back(ValueInfo{.type = input->info.type, .shape = input->info.shape});
    if (info.shape) std::ranges::replace_if(*info.shape, [](const Dim& size) { return !size.is_constant(); }, Dim());
  }
  const std::vector<ValueInfo> outputs = context.infer_subgraph("each", inputs);
  for (size_t i = 0; i < context.num_outputs(); ++i) {
    ValueInfo& output = context.output(i) = outputs[i];
    if (output.shape) (*output.shape)[own.output_axes[i]] = context.input(1).dim(own.input_axes[0]);
  }
}

void for_each_sequence_kernel(KernelContext& context) {
  const auto& own = context.prepared<ForEachSequenceAttributes>();
  PagedBatch batch;
  std::memcpy(&batch, context.input(0).data(), sizeof(PagedBatch));
  const bool is_alone = batch.size() == 1;
  std::vector<std::vector<Value>> parts(own.output_axes.size());
  int64_t first_token = 0;
  for (const PagedSequence& sequence : batch) {
    std::vector<Value> values;
    for (size_t i = 0; i < own.input_axes.size(); ++i) {
      const Tensor& all = context.input(1 + i);
      values.emplace_back(is_alone ? all : cut(all, own.input_axes[i], first_token, sequence.count));
    }
    for (const int64_t position : own.values) values.push_back(sequence.values[position]);
    values = context.run_subgraph("each", std::move(values));
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(std::move(values[i]));
    for (size_t i = 0; i < own.states.size(); ++i)
      sequence.next_state[own.states[i]] = values[parts.size() + i].tensor();
    first_token += sequence.count;
  }
  for (size_t i = 0; i < parts.size(); ++i)
    context.set_output(i, is_alone ? parts[i][0] : concatenate(context, parts[i], own.output_axes[i], false));
}

}  // namespace

ForEachSequenceAttributes ForEachSequenceAttributes::of(const Attributes& attributes) {
  return {Shape(attributes.integers("input_axes")), Shape(attributes.integers("output_axes")),
          Shape(attributes.integers("values")), Shape(attributes.integers("states"))};
}

bool is_for_each_sequence(const Operation& operation) { return is_fused(operation, kForEachSequence); }

std::vector<Edge*> build_for_each_sequence(const GraphBuilder& build, std::vector<Edge*> inputs, Graph body,
                                           const ForEachSequenceAttributes& attributes) {
  Operation operation{.op_type = std::string(kForEachSequence),
                      .attributes = {{"each", std::make_shared<Graph>(std::move(body))},
                                     {"input_axes", attributes.input_axes},
                                     {"output_axes", attributes.output_axes},
                                     {"values", attributes.values},
                                     {"states", attributes.states}},
                      .domain = std::string(kFusedDomain)};
  return build.node(std::move(operation), std::move(inputs), attributes.output_axes.size());
}

void add_for_each_sequence_op(Registry& registry) {
  registry.add({.domain = kFusedDomain,
                .name = kForEachSequence,
                .inputs = {2, Arity::kAny},
                .outputs = {1, Arity::kAny},
                .attributes = "each input_axes output_axes states values",
                .shape_rule = for_each_sequence_rule,
                .kernel = for_each_sequence_kernel,
                .traits = kDynamic,
                .prepare = [](const Attributes& attributes) -> std::shared_ptr<const void> {
                  return std::make_shared<ForEachSequenceAttributes>(ForEachSequenceAttributes::of(attributes));
                }});
}

}  // namespace ferrule
