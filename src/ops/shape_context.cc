#include "ops/shape_context.h"

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/op_def.h"

namespace ferrule {
namespace {

struct CannotTell : std::exception {};

}  // namespace

void ShapeContext::run_rule(const Operation& operation, std::span<const KnownInput> inputs,
                            std::span<ValueInfo> outputs, const SubgraphInference* subgraph_inference) {
  ShapeContext context(operation, inputs, outputs, subgraph_inference);
  const DataType type = context.has_input(0) ? context.type(0) : DataType::kUndefined;
  for (ValueInfo& output : outputs) output = {.type = type};
  try {
    operation.def->shape_rule(context);
  } catch (const CannotTell&) {
    return;
  }
}

void ShapeContext::give_up() { throw CannotTell(); }

const ValueInfo& ShapeContext::input(size_t index) const {
  if (!has_input(index)) fail(ErrorCode::kInvalidModel, "input {} is missing", index);
  return *inputs_[index].info;
}

const Dims& ShapeContext::shape(size_t index) const {
  const ValueInfo& info = input(index);
  if (!info.shape) give_up();
  return *info.shape;
}

const Dims& ShapeContext::shape(size_t index, size_t rank) const {
  const Dims& dims = shape(index);
  check(dims.size() == rank, "input {} must have rank {}, but its shape is {}", index, rank, dims);
  return dims;
}

std::optional<Dims> ShapeContext::elements(size_t index) const {
  if (const Tensor* known = value(index)) return to_dims(to_ints(*known));
  const ValueInfo& info = input(index);
  if (info.elements || !info.shape) return info.elements;
  const Dim count = product(*info.shape);
  if (!count.is_constant() || count.value() > ValueInfo::kMostElements) return std::nullopt;
  return Dims(static_cast<size_t>(count.value()));
}

SmallVector<int64_t> ShapeContext::ints(size_t index) const {
  if (const Tensor* known = value(index)) return to_ints(*known);
  const std::optional<Dims> dims = elements(index);
  std::optional<Shape> numbers = dims ? to_shape(*dims) : std::nullopt;
  if (!numbers) give_up();
  return *std::move(numbers);
}

void ShapeContext::require_same_type(size_t first, size_t second) const {
  if (!has_input(first) || !has_input(second)) return;
  const DataType a = type(first);
  const DataType b = type(second);
  check(a == b || a == DataType::kUndefined || b == DataType::kUndefined,
        "inputs {} and {} must have one type, but they are {} and {}", first, second, a, b);
}

std::vector<ValueInfo> ShapeContext::infer_subgraph(std::string_view attribute,
                                                    std::span<const ValueInfo> inputs) const {
  Graph& graph = attributes().graph(attribute);
  const size_t own_inputs = graph.inputs().size() - operation_.num_captures;
  check(own_inputs == inputs.size(), "the graph '{}' takes {} inputs, but is given {}", attribute, own_inputs,
        inputs.size());
  if (subgraph_inference_ == nullptr) give_up();
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    graph.inputs()[i]->info = i < own_inputs ? inputs[i] : *inputs_[num_inputs() + i - own_inputs].info;
  }
  (*subgraph_inference_)(graph);

  std::vector<ValueInfo> outputs;
  for (const Edge* edge : graph.outputs()) {
    // A symbol of the subgraph may stand for another size on each call.
    ValueInfo& info = outputs.emplace_back(edge->info);
    info.elements.reset();
    if (!info.shape) continue;
    for (Dim& dim : *info.shape) dim = dim.is_constant() ? dim : Dim();
  }
  return outputs;
}

Shape exact_shape(const ValueInfo& output) {
  std::optional<Shape> shape = output.static_shape();
  if (!shape) fail(ErrorCode::kInternal, "the shape rule left an output at {}", output);
  checked_multiply(element_count(*shape), static_cast<int64_t>(element_size(output.type)));
  return *std::move(shape);
}

}  // namespace ferrule
