// Replaces what does not depend on the inputs by its value.
#include <algorithm>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/interpreter.h"
#include "ops/op_def.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

bool swaps_two_axes(const Shape& order) { return order.empty() || order == Shape{1, 0}; }

// A result may be this much larger than its inputs. A broadcast that is larger still is cheaper to redo than to keep.
constexpr size_t kMostGrowth = 8;
constexpr size_t kBytesAlwaysWorthKeeping = size_t{1} << 20;

bool replace(Graph& graph, Edge* edge, ConstantPtr constant) {
  graph.replace_uses(edge, graph.add_constant(std::move(constant)));
  return true;
}

// Shape arithmetic can have a constant result although its inputs do not.
bool fold_known_elements(Graph& graph, const Node& node) {
  Edge* const edge = node.outputs().size() == 1 ? node.output() : nullptr;
  const std::optional<Shape> shape = edge ? edge->info.static_shape() : std::nullopt;
  const std::optional<Shape> elements = shape && edge->info.elements ? to_shape(*edge->info.elements) : std::nullopt;
  if (!shape || !elements) return false;
  return replace(graph, edge, Constant::of(converted(Tensor::of(*shape, *elements), edge->info.type)));
}

std::vector<Value> compute(const Operation& operation, const std::vector<ConstantPtr>& constants, size_t num_outputs,
                           const Limits& limits) {
  std::vector<Value> inputs(constants.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (constants[i]) inputs[i] = constants[i]->load();
  }
  Interpreter interpreter;
  interpreter.limits = limits;
  return evaluate(operation, inputs, num_outputs, interpreter);
}

// Weights are kept whatever their size, or each run would have to pack them.
bool is_weights(const Edge& edge) {
  return std::ranges::any_of(edge.consumers(), [&](const Node* node) {
    const bool is_packed = node->is("Conv") || node->is("ConvTranspose") || node->is("Gemm") ||
                           node->is("GroupedMatMul") || (node->is("MatMul") && edge.info.rank() == 2);
    return is_packed && node->input(1) == &edge;
  });
}

// A lazy constant is computed too late to leave a failure to the branch that has it. Indices, integer divisors and text
// can fail.
bool may_refuse_its_elements(const Node& node) {
  if (node.is("Div") || node.is("Mod")) return is_integer(node.output()->info.type);
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (!node.input(i) || node.def->shape_inputs.contains(i)) continue;
    const DataType type = node.input(i)->info.type;
    if (type == DataType::kInt64 || type == DataType::kInt32 || type == DataType::kString) return true;
  }
  return false;
}

bool is_float_conversion(const Node& node) {
  const auto is_plain_float = [](const Edge* edge) {
    return is_float(edge->info.type) && bit_width(edge->info.type) > 8;
  };
  return node.is("Cast") && is_plain_float(node.input(0)) && is_plain_float(node.output());
}

bool transposes_float_matrix(const Node& node) {
  return node.is("Transpose") && is_float(node.input(0)->info.type) && node.input(0)->info.rank() == 2 &&
         swaps_two_axes(node.attributes.as<TransposeAttributes>().order);
}

double byte_size(const ValueInfo& info) {
  auto bytes = static_cast<double>(element_size(info.type));
  for (const int64_t size : info.static_shape().value_or(Shape())) bytes *= static_cast<double>(size);
  return bytes;
}

}  // namespace

bool fold_constants(Graph& graph, Node& node, size_t& bytes_to_spare) {
  if (fold_known_elements(graph, node)) return true;
  if (node.def->has(kRandom) || !node.subgraphs().empty()) return false;
  std::vector<ConstantPtr> inputs;
  size_t input_bytes = 0;
  size_t spent_bytes = 0;  // Of the inputs that nothing needs afterwards.
  int depth = 1;
  for (const Edge* edge : node.inputs()) {
    if (edge && !edge->constant()) return false;
    inputs.push_back(edge ? edge->constant() : nullptr);
    input_bytes += edge ? edge->constant()->byte_size() : 0;
    spent_bytes += edge && edge->sole_consumer() ? edge->constant()->byte_size() : 0;
    depth = std::max(depth, edge ? edge->constant()->depth() + 1 : 0);
  }
  const auto limit = static_cast<double>(input_bytes * kMostGrowth + kBytesAlwaysWorthKeeping);
  double growth = -static_cast<double>(spent_bytes);
  for (const Edge* edge : node.outputs()) {
    if (edge && (!edge->info.is_plain_tensor() || (byte_size(edge->info) > limit && !is_weights(*edge)))) return false;
    growth += edge ? byte_size(edge->info) : 0;
  }
  // Converted floats are read a piece at a time, and packed as narrow as they were.
  const bool is_conversion = is_float_conversion(node) && depth <= Constant::kMostLazyDepth;
  if (growth > 0 && !is_conversion) {
    if (growth > static_cast<double>(bytes_to_spare)) return false;
    bytes_to_spare -= static_cast<size_t>(growth);
  }

  try {
    Edge* const first = node.output();
    if (is_conversion) return replace(graph, first, Constant::converted(inputs[0], first->info.type));
    if (transposes_float_matrix(node) && depth <= Constant::kMostLazyDepth)
      return replace(graph, first, Constant::transposed(inputs[0]));
    const std::optional<Shape> shape = first ? first->info.static_shape() : std::nullopt;
    if (shape && only_reshapes(node) && depth <= Constant::kMostLazyDepth)
      return replace(graph, first, Constant::reshaped(inputs[0], *shape));
    if (shape && node.outputs().size() == 1 && !node.def->has(kDynamic) && depth <= Constant::kMostLazyDepth &&
        !may_refuse_its_elements(node)) {
      const auto producer = [operation = Operation(static_cast<const Operation&>(node)), inputs,
                             limits = graph.limits] { return compute(operation, inputs, 1, limits)[0].tensor(); };
      return replace(graph, first, Constant::computed(first->info.type, *shape, producer, depth));
    }
    const std::vector<Value> outputs = compute(node, inputs, node.outputs().size(), graph.limits);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.output(i)) replace(graph, node.output(i), Constant::of(outputs[i].tensor()));
    }
    return true;
  } catch (const Error& error) {
    // The node may lie in a branch that is never taken. If it does run, it fails then.
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    return false;
  }
}

}  // namespace ferrule
