#include "train/control_flow.h"

#include <algorithm>
#include <map>

#include "core/cancellation.h"
#include "core/convert.h"
#include "ops/kernel_tools.h"
#include "ops/standard/loop.h"
#include "ops/typed_attributes.h"
#include "train/dispatch.h"
#include "train/run_graph.h"
#include "train/step_trace.h"

namespace ferrule::train {
namespace {

using Values = std::vector<Value>;

struct Flow {
  bool has(size_t index) const { return index < inputs.size() && !inputs[index].is_none(); }
  const Tensor& tensor(size_t index) const { return inputs[index].tensor(); }
  Values items(size_t index) const { return {inputs[index].items().begin(), inputs[index].items().end()}; }
  Values run(std::string_view attribute, Values own) const {
    check_cancellation();
    own.insert(own.end(), captures.begin(), captures.end());
    return run_graph(node.attributes.graph(attribute), std::move(own), device);
  }

  const Node& node;
  Values inputs;
  Values captures;
  Device device;
};

Shape integers_of(const Value& value) {
  prepare_to_read(value.tensor());
  return to_ints(converted(bare(value.tensor()).to(Device()).contiguous(), DataType::kInt64));
}

int64_t integer_of(const Value& value) {
  const Shape all = integers_of(value);
  check(all.size() == 1, "expected one number, but there are {}", all.size());
  return all[0];
}

Tensor known(Tensor tensor) {
  if (StepTrace* const step = StepTrace::active()) step->fix(tensor);
  return tensor;
}

Tensors tensors_of(const Values& values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(value.tensor());
  return tensors;
}

Tensor stacked(const Values& items, const Edge* output, int64_t axis) {
  if (!items.empty() || output == nullptr) return items.empty() ? Tensor() : stack(tensors_of(items), axis);
  Shape shape;
  for (const Dim& size : output->info.shape.value_or(Dims(1))) shape.push_back(size.is_constant() ? size.value() : 0);
  return Tensor::empty(output->info.type == DataType::kUndefined ? DataType::kFloat32 : output->info.type, shape);
}

Values loop(const Flow& flow) {
  const int64_t trips = flow.has(0) ? integer_of(flow.inputs[0]) : INT64_MAX;
  const bool is_conditional = flow.has(1) || !flow.has(0);
  bool goes_on = !flow.has(1) || integer_of(flow.inputs[1]) != 0;
  Values carried(flow.inputs.begin() + std::min<ptrdiff_t>(2, std::ssize(flow.inputs)), flow.inputs.end());
  const size_t count = carried.size();
  std::vector<Values> collected(std::max(flow.node.outputs().size(), count) - count);
  for (int64_t trip = 0; trip < trips && goes_on; ++trip) {
    carried.insert(carried.begin(), {known(Tensor::of(loop_control_shape(flow.node.attributes, 0), {trip})),
                                     known(Tensor::of(loop_control_shape(flow.node.attributes, 1), {true}))});
    carried = flow.run("body", std::move(carried));
    goes_on = !is_conditional || integer_of(carried.front()) != 0;
    carried.erase(carried.begin());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(carried[count + i]);
    carried.resize(count);
  }
  for (const Values& items : collected) carried.emplace_back(stacked(items, flow.node.output(carried.size()), 0));
  return carried;
}

Values scan(const Flow& flow) {
  const auto setting = [&](std::string_view name, size_t i) { return scan_setting(flow.node.attributes, name, i); };
  const size_t states = count_scan_states(flow.node.attributes, flow.inputs.size());
  std::vector<Tensors> scanned;
  for (size_t i = 0; states + i < flow.inputs.size(); ++i) {
    Tensors& items = scanned.emplace_back(unbind(flow.tensor(states + i), setting("scan_input_axes", i)));
    check(items.size() == scanned[0].size(), "the scanned inputs differ in length");
    if (setting("scan_input_directions", i) != 0) std::ranges::reverse(items);
  }
  Values values(flow.inputs.begin(), flow.inputs.begin() + static_cast<ptrdiff_t>(states));
  std::vector<Values> collected(std::max(flow.node.outputs().size(), states) - states);
  for (size_t step = 0; step < scanned[0].size(); ++step) {
    for (const Tensors& items : scanned) values.emplace_back(items[step]);
    values = flow.run("body", std::move(values));
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(values[states + i]);
    values.resize(states);
  }
  for (size_t i = 0; i < collected.size(); ++i) {
    if (setting("scan_output_directions", i) != 0) std::ranges::reverse(collected[i]);
    values.emplace_back(stacked(collected[i], flow.node.output(states + i), setting("scan_output_axes", i)));
  }
  return values;
}

Values map_sequence(const Flow& flow) {
  const size_t length = flow.inputs[0].items().size();
  std::vector<Values> collected(flow.node.outputs().size());
  for (size_t position = 0; position < length; ++position) {
    Values values;
    for (const Value& input : flow.inputs) {
      check(!input.is_sequence() || input.items().size() == length, "the sequences differ in length");
      values.push_back(input.is_sequence() ? input.items()[position] : input);
    }
    values = flow.run("body", std::move(values));
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(values[i]);
  }
  Values sequences;
  for (Values& items : collected) sequences.push_back(Value::sequence(std::move(items)));
  return sequences;
}

Values split_to_sequence(const Flow& flow) {
  const Tensor& x = flow.tensor(0);
  const auto [axis, keeps_axis] = flow.node.attributes.as<SplitToSequenceAttributes>();
  Shape sizes = flow.has(1) ? integers_of(flow.inputs[1]) : Shape{1};
  if (!flow.has(1) || flow.tensor(1).rank() == 0) {
    const int64_t size = sizes[0];
    check(size > 0, "the parts cannot have the size {}", size);
    sizes = Shape(x.dim(axis) / size, size);
    if (x.dim(axis) % size > 0) sizes.push_back(x.dim(axis) % size);
  }
  const bool drops_axis = !flow.has(1) && !keeps_axis;
  const Tensors parts = sizes.empty() ? Tensors() : drops_axis ? unbind(x, axis) : split(x, sizes, axis);
  return {Value::sequence({parts.begin(), parts.end()})};
}

Values concat_from_sequence(const Flow& flow) {
  const auto settings = flow.node.attributes.as<ConcatFromSequenceAttributes>();
  return {(settings.adds_axis ? stack : concat)(tensors_of(flow.items(0)), settings.axis)};
}

Values insert(const Flow& flow) {
  Values items = flow.items(0);
  const int64_t position = flow.has(2) ? integer_of(flow.inputs[2]) : std::ssize(items);
  items.insert(
      items.begin() + (position == std::ssize(items) ? position : normalize_index(position, std::ssize(items))),
      flow.inputs[1]);
  return {Value::sequence(std::move(items))};
}

Values erase(const Flow& flow) {
  Values items = flow.items(0);
  items.erase(items.begin() + normalize_index(flow.has(1) ? integer_of(flow.inputs[1]) : -1, std::ssize(items)));
  return {Value::sequence(std::move(items))};
}

using Follower = Values (*)(const Flow&);

Follower follower_of(const Node& node) {
  using F = const Flow&;
  static const auto& kAll = *new std::map<std::string_view, Follower>{
      {"ConcatFromSequence", concat_from_sequence},
      {"If", [](F flow) { return flow.run(integer_of(flow.inputs[0]) != 0 ? "then_branch" : "else_branch", {}); }},
      {"Loop", loop},
      {"Optional", [](F flow) { return Values{flow.has(0) ? flow.inputs[0] : Value()}; }},
      {"OptionalGetElement",
       [](F flow) {
         check(flow.has(0), "the optional is empty");
         return flow.inputs;
       }},
      {"OptionalHasElement", [](F flow) { return Values{known(Tensor::scalar(flow.has(0)))}; }},
      {"Scan", scan},
      {"SequenceAt",
       [](F flow) {
         const auto& items = flow.inputs[0].items();
         return Values{items[normalize_index(integer_of(flow.inputs[1]), std::ssize(items))]};
       }},
      {"SequenceConstruct", [](F flow) { return Values{Value::sequence(flow.inputs)}; }},
      {"SequenceEmpty", [](F) { return Values{Value::sequence({})}; }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength",
       [](F flow) { return Values{known(Tensor::scalar<int64_t>(std::ssize(flow.inputs[0].items())))}; }},
      {"SequenceMap", map_sequence},
      {"SplitToSequence", split_to_sequence},
  };
  const auto found = kAll.find(node.op_type);
  return node.domain.empty() && found != kAll.end() ? found->second : nullptr;
}

}  // namespace

bool follows_flow(const Node& node) { return follower_of(node) != nullptr; }

std::vector<Value> follow_flow(const Node& node, std::vector<Value> inputs, Device device) {
  if (Trace::active() && !StepTrace::active())
    fail(ErrorCode::kUnsupported, "it cannot be traced; save the imported module by itself");
  const auto first_capture = inputs.end() - static_cast<ptrdiff_t>(node.num_captures);
  return follower_of(node)({node, {inputs.begin(), first_capture}, {first_capture, inputs.end()}, device});
}

}  // namespace ferrule::train
