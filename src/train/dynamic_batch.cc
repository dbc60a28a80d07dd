#include "train/dynamic_batch.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "graph/builder.h"
#include "train/eager_plans.h"
#include "train/formulas.h"

namespace ferrule::train {
namespace {

[[noreturn]] void refuse_dynamic_batch(std::string_view reason) {
  fail(ErrorCode::kUnsupported,
       "the batch cannot be made dynamic, because {} depends on its size; choose another "
       "batch_axis, or none",
       reason);
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && a.shape() == b.shape() &&
         (a.size() == 0 || a.data() == b.data() || std::memcmp(a.data(), b.data(), a.byte_size()) == 0);
}

bool repeats_one_element(const Tensor& tensor, const Tensor& first) {
  const size_t size = element_size(tensor.type());
  const auto* const bytes = static_cast<const char*>(tensor.data());
  return tensor.size() > 0 && std::memcmp(bytes, first.data(), size) == 0 &&
         std::memcmp(bytes, bytes + size, tensor.byte_size() - size) == 0;
}

std::string settings_of(const Node& node) {
  PlanKey key;
  key.add_operation(node);
  return key.bytes();
}

// Two traces may differ only in the constants that their nodes read.
void require_alike(const Traced& first, const Traced& other) {
  if (first.graph.nodes().size() != other.graph.nodes().size()) refuse_dynamic_batch("the number of operations");
  std::unordered_map<const Edge*, const Edge*> twins{{nullptr, nullptr}};
  const auto pair_up = [&](const std::vector<Edge*>& edges, const std::vector<Edge*>& others) {
    for (size_t i = 0; i < edges.size(); ++i) twins[edges[i]] = others[i];
  };
  const auto correspond = [&](const Edge* a, const Edge* b) {
    return a && a->constant() ? b && b->constant() : twins.at(a) == b;
  };
  pair_up(first.graph.inputs(), other.graph.inputs());
  auto twin = other.graph.nodes().begin();
  for (const Node& node : first.graph.nodes()) {
    if (settings_of(node) != settings_of(*twin) || node.outputs().size() != twin->outputs().size() ||
        !std::ranges::equal(node.inputs(), twin->inputs(), correspond))
      refuse_dynamic_batch("the form of " + node.op_type);
    pair_up(node.outputs(), (twin++)->outputs());
  }

  const auto are_one_output = [&](const Edge* a, const Edge* b) {
    return correspond(a, b) && (!a->constant() || are_equal(a->constant()->load(), b->constant()->load()));
  };
  if (!std::ranges::equal(first.graph.outputs(), other.graph.outputs(), are_one_output))
    refuse_dynamic_batch("what is returned");
  if (!std::ranges::equal(first.outputs, other.outputs, {}, &Tensor::rank, &Tensor::rank))
    refuse_dynamic_batch("a rank");
}

/// Rewrites the first trace, so that it holds for any batch.
class DynamicBatch {
 public:
  DynamicBatch(Graph& graph, int64_t axis) : graph_(graph), axis_(axis) {}

  void generalize(const Graph& second, const Graph& third) {
    auto in_second = second.nodes().begin();
    auto in_third = third.nodes().begin();
    // What is added goes before the node, and so is not visited.
    for (Node& node : graph_.nodes()) generalize(node, {&node, &*in_second++, &*in_third++});
  }

 private:
  using Three = std::array<Tensor, kBatches.size()>;

  void generalize(Node& node, const std::array<const Node*, kBatches.size()>& twins) {
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!node.input(i) || !node.input(i)->constant()) continue;
      Three values;
      std::ranges::transform(twins, values.begin(),
                             [&](const Node* twin) { return twin->input(i)->constant()->load(); });
      if (are_equal(values[0], values[1]) && are_equal(values[0], values[2])) continue;
      graph_.set_input(node, i, computed(node, values, node.is("Reshape") && i == 1));
    }
  }

  Edge* computed(Node& node, const Three& values, bool may_infer_one) {
    const GraphBuilder build(graph_, node);
    if (values[0].shape() == values[1].shape()) return linear(build, node, values, may_infer_one);
    if (!std::ranges::all_of(values, [&](const Tensor& value) { return repeats_one_element(value, values[0]); }))
      refuse_dynamic_batch("a constant of " + node.op_type);
    Three shapes;
    std::ranges::transform(values, shapes.begin(), [](const Tensor& value) { return ints(value.shape()); });
    Edge* const element = build.constant(TensorInternals::view(values[0], {}, {}).clone());
    return build.op("Expand", {element, linear(build, node, shapes, false)});
  }

  // Each element as `slope * batch + offset`.
  Edge* linear(const GraphBuilder& build, const Node& node, const Three& values, bool may_infer_one) {
    const DataType type = values[0].type();
    const auto wide = [&](size_t i) { return cast(values[i], DataType::kFloat64); };
    if (values[0].shape() != values[1].shape() || values[0].shape() != values[2].shape())
      refuse_dynamic_batch("a rank");
    const Tensor slopes = cast((wide(1) - wide(0)) / (kBatches[1] - kBatches[0]), type);
    const Tensor offsets = values[0] - slopes * kBatches[0];
    for (size_t i = 0; i < kBatches.size(); ++i) {
      if (!are_equal(slopes * static_cast<double>(kBatches[i]) + offsets, values[i]))
        refuse_dynamic_batch("a constant of " + node.op_type);
    }
    if (may_infer_one && sum(ne(slopes, 0)).item() == 1 && min(values[0]).item() > 0)
      return build.constant(where(eq(slopes, 0), values[0], -1));
    Edge* const batch =
        build.op("Gather", {build.op("Shape", {graph_.inputs()[0]}), build.constant(Tensor::scalar(axis_))});
    return build.op("Add",
                    {build.op("Mul", {build.cast(batch, type), build.constant(slopes)}), build.constant(offsets)});
  }

  Graph& graph_;
  int64_t axis_;
};

}  // namespace

void make_batch_dynamic(std::span<Traced> traces, int64_t axis) {
  for (const Traced& other : traces.subspan(1)) require_alike(traces[0], other);
  DynamicBatch(traces[0].graph, axis).generalize(traces[1].graph, traces[2].graph);
}

}  // namespace ferrule::train
