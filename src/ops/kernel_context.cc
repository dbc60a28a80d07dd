#include "ops/kernel_context.h"

#include <algorithm>
#include <memory>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/limits.h"
#include "core/scope_exit.h"
#include "core/tensor_internals.h"
#include "ops/op_def.h"

namespace ferrule {
namespace {

bool holds_narrow_floats(const Value& value) { return value.is_tensor() && is_narrow_float(value.tensor().type()); }

bool has_elements(const Value& value) { return value.is_tensor() && value.tensor().size() > 0; }

// A copy of a list of handles that lives in scratch memory.
class ScratchValues {
 public:
  ScratchValues(KernelContext& context, std::span<const Value> originals)
      : values(context.scratch<Value>(std::ssize(originals))) {
    std::ranges::uninitialized_copy(originals, values);
  }
  ScratchValues(const ScratchValues&) = delete;
  ScratchValues& operator=(const ScratchValues&) = delete;
  ~ScratchValues() { std::ranges::destroy(values); }

  std::span<Value> values;
};

}  // namespace

void KernelContext::run_kernel(const Operation& operation, std::span<const Value> inputs, std::span<Value> outputs,
                               Environment& environment) {
  const OpDef& def = *operation.def;
  if (!def.has(kDynamic) && std::ranges::none_of(outputs, has_elements)) return;
  const ScopeExit release([&, mark = environment.scratch.mark()] { environment.scratch.release(mark); });
  KernelContext context(operation, inputs, outputs, environment);
  if (def.has(kWidens) &&
      (std::ranges::any_of(inputs, holds_narrow_floats) || std::ranges::any_of(outputs, holds_narrow_floats))) {
    context.run_widened();
  } else {
    def.kernel(context);
  }
  if (def.has(kDynamic)) return;
  for (Value& output : outputs) {
    if (!output.is_tensor() || output.tensor().type() != DataType::kString) continue;
    size_t text_bytes = 0;
    for (const std::string_view text : output.tensor().values<std::string_view>()) text_bytes += text.size();
    require_within(environment.limits, text_bytes, "the text of a tensor");
    TensorInternals::own_strings(output.tensor());
  }
}

void KernelContext::run_widened() {
  if (operation_.def->has(kDynamic)) fail(ErrorCode::kInternal, "a dynamic operator must widen its own inputs");
  const ScratchValues inputs(*this, inputs_);
  const ScratchValues outputs(*this, outputs_);
  for (Value& input : inputs.values) {
    if (holds_narrow_floats(input)) input = scratch_converted(input.tensor(), DataType::kFloat32);
  }
  for (Value& output : outputs.values) {
    if (holds_narrow_floats(output)) output = scratch_tensor(DataType::kFloat32, output.tensor().shape());
  }
  KernelContext wide(operation_, inputs.values, outputs.values, environment_);
  operation_.def->kernel(wide);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!holds_narrow_floats(outputs_[i])) continue;
    Tensor& narrow = output(i);
    convert(wide.output(i).data(), DataType::kFloat32, narrow.mutable_data(), narrow.type(), narrow.size());
  }
}

const Tensor& KernelContext::input(size_t index) const {
  check(has_input(index), "input {} is missing", index);
  return inputs_[index].tensor();
}

const Value& KernelContext::input_value(size_t index) const {
  static const Value& none = *new Value;
  return index < num_inputs() ? inputs_[index] : none;
}

void KernelContext::set_output(size_t index, Value value) {
  if (index < outputs_.size()) outputs_[index] = std::move(value);
}

Tensor KernelContext::new_tensor(DataType type, Shape shape) const {
  require_within(limits(), type, shape);
  return Tensor::empty(type, std::move(shape));
}

std::byte* KernelContext::scratch_bytes(int64_t bytes) {
  require_within(limits(), static_cast<size_t>(bytes), "a temporary");
  return environment_.scratch.allocate(static_cast<size_t>(bytes));
}

Tensor KernelContext::scratch_tensor(DataType type, const Shape& shape) {
  const int64_t bytes = checked_multiply(element_count(shape), static_cast<int64_t>(element_size(type)));
  return Tensor::borrow(type, shape, scratch<std::byte>(bytes).data());
}

Tensor KernelContext::scratch_converted(const Tensor& tensor, DataType type) {
  if (tensor.type() == type) return tensor;
  Tensor copy = scratch_tensor(type, tensor.shape());
  convert(tensor.data(), tensor.type(), copy.mutable_data(), type, tensor.size());
  return copy;
}

std::vector<Value> KernelContext::run_subgraph(std::string_view attribute, std::vector<Value> inputs) {
  check_cancelled();
  const std::span<const Value> captures = inputs_.subspan(num_inputs());
  inputs.insert(inputs.end(), captures.begin(), captures.end());
  const Graph& graph = attributes().graph(attribute);
  check(inputs.size() == graph.inputs().size(), "the graph '{}' takes {} inputs, but is given {}", attribute,
        graph.inputs().size() - captures.size(), inputs.size() - captures.size());
  return environment_.run_subgraph(graph, std::move(inputs));
}

}  // namespace ferrule
