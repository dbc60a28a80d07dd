// The batch is followed from the outputs back to the inputs. What follows from shapes alone is not followed, but
// compared: each row of it must be what a batch of one would have.
#include "batching/independent_rows.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "batching/examples.h"
#include "core/tensor_internals.h"
#include "ops/interpreter.h"
#include "passes/axis_flow.h"
#include "passes/obstacle.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

// It leaves another remainder than 1 does, by any smaller divisor but 67.
constexpr int64_t kRows = 68;
constexpr int64_t kMostGatheredElements = 1 << 22;

bool has_equal_rows(const Tensor& whole, FlatAxis batch, const Tensor& alone) {
  if (whole.size() != alone.size() * kRows) return false;
  const Tensor row = alone.reshaped({alone.size() / batch.stride, batch.stride});
  const auto row_bytes = static_cast<int64_t>(batch.stride * element_size(whole.type()));
  return std::ranges::all_of(std::views::iota(int64_t{0}, kRows), [&](int64_t index) {
    return starts_with(TensorInternals::view(whole, row.shape(), {batch.stride * kRows, 1}, index * row_bytes), row);
  });
}

// For each element of a gather's result, the position in its data that it reads.
Tensor positions_read_by(const Node& gather, const Probe& probe) {
  Tensor positions = Tensor::empty(DataType::kInt64, *probe.shape(gather.input(0)));
  const std::span<int64_t> values = positions.mutable_values<int64_t>();
  std::iota(values.begin(), values.end(), 0);
  Interpreter interpreter;
  return evaluate(gather, std::array<Value, 2>{positions, probe.value(gather.input(1))->load()}, 1, interpreter)[0]
      .tensor();
}

class BatchFlow {
 public:
  BatchFlow(const Graph& graph, std::span<Edge* const> batched, Probe together, Probe alone)
      : together_(std::move(together)),
        alone_(std::move(alone)),
        varies_(reached_from(graph, batched, /*by_sizes=*/true)),
        batch_axes_(graph.edge_count()) {
    for (const Edge* input : batched) batch_axes_[input->id()] = FlatAxis::of(*together_.shape(input), 0);
  }

  void follow_output(const Edge* output) {
    const Shape* const shape = together_.shape(output);
    need(shape && !shape->empty() && (*shape)[0] == kRows && has_own_rows(output, FlatAxis::of(*shape, 0)),
         "output '{}' is not known to have a row for each of the inputs' rows", output->name);
  }

  void follow(const Node& node) {
    need(!node.def->has(kRandom), "{} may differ from run to run", describe(node));
    for (const Edge* output : node.outputs()) {
      const std::optional<FlatAxis> batch = output ? batch_axes_[output->id()] : std::nullopt;
      if (!batch || gathers_from_own_rows(node, *batch)) continue;
      for (size_t i = 0; i < node.inputs().size(); ++i) {
        if (!node.input(i) || only_names_sizes(node, i)) continue;
        const AxisSource source = trace_axis(together_, node, output, *batch, i);
        need(source.kind == AxisSource::Kind::kOwnPart
                 ? has_own_rows(node.input(i), source.axis)
                 : source.kind == AxisSource::Kind::kShared && is_same_for_all(node.input(i)),
             "{} may let a row depend on the batch", describe(node));
      }
    }
  }

 private:
  bool is_same_for_all(const Edge* edge) const {
    if (!varies_[edge->id()]) return true;
    const Constant* const together = together_.value(edge);
    const Constant* const alone = alone_.value(edge);
    return together && alone && together->shape() == alone->shape() && starts_with(together->load(), alone->load());
  }

  // If its value is not known, it is left to its producer to show the rest.
  bool has_own_rows(const Edge* edge, FlatAxis batch) {
    const Shape* const together = together_.shape(edge);
    const Shape* const alone = alone_.shape(edge);
    if (!alone || alone->size() != together->size() || element_count(*alone) == 0 ||
        element_count(*together) != element_count(*alone) * kRows)
      return false;
    if (together_.value(edge) && alone_.value(edge))
      return has_equal_rows(together_.value(edge)->load(), batch, alone_.value(edge)->load());
    std::optional<FlatAxis>& known = batch_axes_[edge->id()];
    if (!known) known = batch;
    return known == batch;
  }

  // Exports index a mask by a Range over the batch.
  bool gathers_from_own_rows(const Node& node, FlatAxis batch) {
    if (!(node.is("Gather") || node.is("GatherND")) || !varies_[node.input(1)->id()]) return false;
    const Shape* const data = together_.shape(node.input(0));
    const auto knows_it = [&](const Probe& probe) { return probe.value(node.input(1)) && probe.shape(node.input(0)); };
    if (!knows_it(together_) || !knows_it(alone_) || element_count(*data) > kMostGatheredElements) return false;
    const int64_t row_size = element_count(*alone_.shape(node.input(0)));
    if (element_count(*data) != row_size * kRows) return false;
    Tensor read = positions_read_by(node, together_);
    for (int64_t i = 0; i < read.size(); ++i) read.mutable_values<int64_t>()[i] -= i / batch.stride % kRows * row_size;
    return has_equal_rows(read, batch, positions_read_by(node, alone_)) &&
           has_own_rows(node.input(0), {row_size, kRows});
  }

  Probe together_;
  Probe alone_;
  std::vector<bool> varies_;
  std::vector<std::optional<FlatAxis>> batch_axes_;
};

}  // namespace

void require_independent_rows(const Graph& graph, const std::vector<bool>& is_batched) {
  std::vector<Edge*> batched;
  for (size_t i = 0; i < is_batched.size(); ++i) {
    if (is_batched[i]) batched.push_back(graph.inputs()[i]);
  }
  for (const int64_t size : kExampleSizes) {
    std::optional<Probe> alone = Probe::of(graph, example_inputs(graph, 1, size), Composites::kKeep);
    std::optional<Probe> together =
        alone ? Probe::of(graph, example_inputs(graph, kRows, size), Composites::kKeep) : std::nullopt;
    if (!alone || !together) continue;
    BatchFlow flow(graph, batched, *std::move(together), *std::move(alone));
    for (const Edge* output : graph.outputs()) flow.follow_output(output);
    for (const Node& node : std::views::reverse(graph.nodes())) flow.follow(node);
    return;
  }
  throw Obstacle("its shapes cannot be followed for an example batch");
}

}  // namespace ferrule
