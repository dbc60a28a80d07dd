// Operators that run a subgraph repeatedly.
#include "ops/standard/loop.h"

#include <algorithm>

#include "core/convert.h"
#include "ops/inference.h"
#include "ops/input_checks.h"
#include "ops/kernel_context.h"
#include "ops/standard/families.h"
#include "ops/standard/slicing.h"

namespace ferrule {
namespace {

void require_body_outputs(size_t actual, size_t least) {
  if (actual < least) fail(ErrorCode::kInvalidModel, "the body has {} outputs, but needs {}", actual, least);
}

// The body was compiled for the types that its state starts with.
void require_lasting_type(size_t index, const ValueInfo& initial, const ValueInfo& next) {
  if (initial.type == next.type || initial.type == DataType::kUndefined || next.type == DataType::kUndefined) return;
  fail(ErrorCode::kInvalidModel, "carried value {} changes its type from {} to {}", index, initial.type, next.type);
}

// What holds for the values of one output of the body, stacked along a new axis.
ValueInfo stacked_info(ValueInfo item, int64_t axis, Dim count) {
  if (item.shape) item.shape->insert(item.shape->begin() + normalize_axis(axis, item.shape->size() + 1), count);
  return item;
}

// Stacks what an output of the body gave. If it never ran, the result has all that is known of an `item`.
Tensor stack(const KernelContext& context, const ValueInfo& item, std::span<const Value> items, int64_t axis) {
  if (!items.empty()) return concatenate(context, items, axis, /*new_axis=*/true);
  const ValueInfo info = stacked_info(item, axis, 0);
  Shape shape;
  for (const Dim& size : info.shape.value_or(Dims(1))) shape.push_back(size.is_constant() ? size.value() : 0);
  return context.new_tensor(info.type == DataType::kUndefined ? DataType::kFloat32 : info.type, shape);
}

constexpr size_t kControls = 2;

void loop_rule(ShapeContext& context) {
  std::vector<ValueInfo> inputs{ValueInfo::of(DataType::kInt64, loop_control_shape(context.attributes(), 0)),
                                ValueInfo::of(DataType::kBool, loop_control_shape(context.attributes(), 1))};
  // A carried value may change its shape from one iteration to the next.
  for (size_t i = kControls; i < context.num_inputs(); ++i) inputs.push_back(context.input(i).without_shape());
  const size_t carried = inputs.size() - kControls;
  const std::vector<ValueInfo> outputs = context.infer_subgraph("body", inputs);
  require_body_outputs(outputs.size(), 1 + std::max(carried, context.num_outputs()));
  for (size_t i = 0; i < carried; ++i) require_lasting_type(i, inputs[kControls + i], outputs[1 + i]);
  for (size_t i = 0; i < context.num_outputs(); ++i) {
    context.output(i) =
        i < carried ? either(outputs[1 + i], context.input(kControls + i)) : stacked_info(outputs[1 + i], 0, Dim());
  }
}

// The body was inferred for carried values of any shape, which leaves even the ranks of its outputs open.
std::vector<ValueInfo> first_trip_outputs(const Graph& body, std::span<const Value> carried) {
  std::vector<ValueInfo> inputs;
  for (const Edge* input : body.inputs()) inputs.push_back(input->info);
  for (size_t i = 0; i < carried.size(); ++i) {
    if (carried[i].is_tensor()) inputs.at(kControls + i).shape = to_dims(carried[i].tensor().shape());
  }
  return predict_outputs(body, inputs);
}

void loop_kernel(KernelContext& context) {
  const int64_t trips = context.has_input(0) ? to_int(context.input(0)) : INT64_MAX;
  // With neither a count nor a condition to start from, the body's condition is the only way out.
  const bool conditional = context.has_input(1) || !context.has_input(0);
  bool condition = !context.has_input(1) || to_int(context.input(1)) != 0;
  std::vector<Value> carried;
  for (size_t i = kControls; i < context.num_inputs(); ++i) carried.push_back(context.input_value(i));
  const size_t count = carried.size();
  std::vector<std::vector<Value>> collected(std::max(context.num_outputs(), count) - count);
  require_body_outputs(context.attributes().graph("body").outputs().size(), 1 + count + collected.size());
  for (int64_t trip = 0; trip < trips && (condition || !conditional); ++trip) {
    carried.insert(carried.begin(), {Tensor::of(loop_control_shape(context.attributes(), 0), {trip}),
                                     Tensor::of(loop_control_shape(context.attributes(), 1), {condition})});
    carried = context.run_subgraph("body", std::move(carried));
    condition = to_int(carried.front().tensor()) != 0;
    carried.erase(carried.begin());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(std::move(carried[count + i]));
    carried.resize(count);
  }
  const bool has_nothing_to_stack = !collected.empty() && collected.front().empty();
  const std::vector<ValueInfo> items = has_nothing_to_stack
                                           ? first_trip_outputs(context.attributes().graph("body"), carried)
                                           : std::vector<ValueInfo>(1 + count + collected.size());
  for (size_t i = 0; i < count; ++i) context.set_output(i, std::move(carried[i]));
  for (size_t i = 0; i < collected.size(); ++i)
    context.set_output(count + i, stack(context, items[1 + count + i], collected[i], 0));
}

void scan_rule(ShapeContext& context) {
  const Attributes& attributes = context.attributes();
  const size_t states = count_scan_states(attributes, context.num_inputs());
  std::vector<ValueInfo> inputs;
  Dim length;
  for (size_t i = 0; i < context.num_inputs(); ++i) {
    ValueInfo& info = inputs.emplace_back(context.input(i));
    info.elements.reset();
    if (i < states || !info.shape) continue;
    const int axis = normalize_axis(scan_setting(attributes, "scan_input_axes", i - states), info.shape->size());
    length = better_known(length, info.dim(axis));
    info.shape->erase(info.shape->begin() + axis);
  }
  const std::vector<ValueInfo> outputs = context.infer_subgraph("body", inputs);
  require_body_outputs(outputs.size(), std::max(states, context.num_outputs()));
  for (size_t i = 0; i < states; ++i) require_lasting_type(i, inputs[i], outputs[i]);
  for (size_t i = 0; i < context.num_outputs(); ++i) {
    context.output(i) =
        i < states ? inputs[i]
                   : stacked_info(outputs[i], scan_setting(attributes, "scan_output_axes", i - states), length);
  }
}

void scan_kernel(KernelContext& context) {
  const Attributes& attributes = context.attributes();
  const size_t states = count_scan_states(attributes, context.num_inputs());
  Axes axes;
  for (size_t i = states; i < context.num_inputs(); ++i) {
    axes.push_back(
        normalize_axis(scan_setting(attributes, "scan_input_axes", i - states), context.input(i).shape().size()));
    check(context.input(i).dim(axes.back()) == context.input(states).dim(axes.front()),
          "the scanned inputs, of shapes {} and {}, differ in length", context.input(states).shape(),
          context.input(i).shape());
  }
  const int64_t length = context.input(states).dim(axes.front());
  std::vector<Value> values(states);
  for (size_t i = 0; i < states; ++i) values[i] = context.input_value(i);
  std::vector<std::vector<Value>> collected(std::max(context.num_outputs(), states) - states);
  require_body_outputs(attributes.graph("body").outputs().size(), states + collected.size());
  for (int64_t step = 0; step < length; ++step) {
    for (size_t i = 0; i < axes.size(); ++i) {
      const bool backward = scan_setting(attributes, "scan_input_directions", i) != 0;
      values.emplace_back(cut_one(context.input(states + i), axes[i], backward ? length - 1 - step : step));
    }
    values = context.run_subgraph("body", std::move(values));
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(std::move(values[states + i]));
    values.resize(states);
    for (size_t i = 0; i < states; ++i) {
      check(values[i].tensor().shape() == context.input(i).shape(), "state {} changes its shape from {} to {}", i,
            context.input(i).shape(), values[i].tensor().shape());
    }
  }
  for (size_t i = 0; i < states; ++i) context.set_output(i, std::move(values[i]));
  for (size_t i = 0; i < collected.size(); ++i) {
    if (scan_setting(attributes, "scan_output_directions", i) != 0) std::ranges::reverse(collected[i]);
    context.set_output(states + i, stack(context, attributes.graph("body").outputs()[states + i]->info, collected[i],
                                         scan_setting(attributes, "scan_output_axes", i)));
  }
}

void sequence_map_rule(ShapeContext& context) {
  std::vector<ValueInfo> inputs(context.num_inputs());
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = context.input(i).is_plain_tensor() ? context.input(i) : ValueInfo{.type = context.type(i)};
  }
  const std::vector<ValueInfo> outputs = context.infer_subgraph("body", inputs);
  require_body_outputs(outputs.size(), context.num_outputs());
  for (size_t i = 0; i < context.num_outputs(); ++i)
    context.output(i) = {.kind = ValueKind::kSequence, .type = outputs[i].type};
}

void sequence_map_kernel(KernelContext& context) {
  const size_t length = context.input_value(0).items().size();
  std::vector<std::vector<Value>> collected(context.num_outputs());
  for (size_t position = 0; position < length; ++position) {
    std::vector<Value> values;
    for (size_t i = 0; i < context.num_inputs(); ++i) {
      const Value& input = context.input_value(i);
      check(!input.is_sequence() || input.items().size() == length, "sequences 0 and {} differ in length", i);
      values.push_back(input.is_sequence() ? input.items()[position] : input);
    }
    values = context.run_subgraph("body", std::move(values));
    require_body_outputs(values.size(), collected.size());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(std::move(values[i]));
  }
  for (size_t i = 0; i < collected.size(); ++i) context.set_output(i, Value::sequence(std::move(collected[i])));
}

}  // namespace

Shape loop_control_shape(const Attributes& attributes, size_t index) {
  const std::vector<Edge*>& inputs = attributes.graph("body").inputs();
  return index < inputs.size() && inputs[index]->info.rank() == 1 ? Shape{1} : Shape{};
}

int64_t scan_setting(const Attributes& attributes, std::string_view name, size_t index) {
  const std::span<const int64_t> values = attributes.integers(name);
  check(values.empty() || index < values.size(), "attribute '{}' has too few values", name);
  return values.empty() ? 0 : values[index];
}

size_t count_scan_states(const Attributes& attributes, size_t inputs) {
  const auto scanned = static_cast<size_t>(count_attribute(attributes, "num_scan_inputs"));
  check(scanned <= inputs, "it scans {} inputs, but has only {}", scanned, inputs);
  return inputs - scanned;
}

void add_loop_ops(Registry& registry) {
  constexpr Arity kAnyNumber{0, Arity::kAny};
  registry.add({.name = "Loop",
                .inputs = kAnyNumber,
                .outputs = kAnyNumber,
                .attributes = "body",
                .shape_rule = loop_rule,
                .kernel = loop_kernel,
                .traits = kDynamic});
  registry.add({.name = "Scan",
                .inputs = {1, Arity::kAny},
                .outputs = kAnyNumber,
                .attributes = "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                              "scan_output_directions",
                .shape_rule = scan_rule,
                .kernel = scan_kernel,
                .traits = kDynamic});
  registry.add({.name = "SequenceMap",
                .inputs = {1, Arity::kAny},
                .outputs = kAnyNumber,
                .attributes = "body",
                .shape_rule = sequence_map_rule,
                .kernel = sequence_map_kernel,
                .traits = kDynamic});
}

}  // namespace ferrule
