// Computes only the rows that are read. A classifier keeps one token of its last layer, so the Gather or Slice that
// picks it moves up, through every node whose rows are independent and that nothing else needs whole.
#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "core/strided.h"
#include "ops/contrib/block_quantized.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// Axes count from the back, as -2 and so on, which broadcasting leaves alone.
struct RowSelection {
  Edge* apply(const GraphBuilder& build, Edge* x) const {
    if (indices) return build.op("Gather", {x, indices}, {{"axis", axis}});
    if (!end) return build.op("Gather", {x, build.ints({start})}, {{"axis", axis}});
    return build.op("Slice", {x, build.ints({start}), build.ints({*end}), build.ints({axis})});
  }

  int64_t axis;
  int64_t start = 0;
  std::optional<int64_t> end{};  // Absent for one row, which must exist.
  Edge* indices = nullptr;       // They stand in place of those two.
};

std::optional<int64_t> only_int(const Edge* edge) {
  const std::optional<Shape> values = constant_ints(edge);
  return values && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
}

std::optional<RowSelection> row_selection_of(const Node& node) {
  const bool is_gather = node.is("Gather") && node.input(1)->info.rank().value_or(2) <= 1;
  if ((!is_gather && !node.is("Slice")) || !node.input(0)->info.shape) return std::nullopt;
  const std::optional<int64_t> axis = is_gather       ? node.attributes.as<GatherAttributes>().axis
                                      : node.input(3) ? only_int(node.input(3))
                                                      : 0;
  const std::optional<int64_t> start = only_int(node.input(1));
  const std::optional<int64_t> end = only_int(node.input(2));
  if (!axis || !start || (!is_gather && (!end || (node.input(4) && only_int(node.input(4)) != 1)))) return std::nullopt;
  const int64_t from_back = *axis < 0 ? *axis : *axis - std::ssize(*node.input(0)->info.shape);
  return from_back < -1 ? std::optional(RowSelection{from_back, *start, end}) : std::nullopt;
}

bool multiplies_rows(const Node& node) {
  return is_block_quantized_gemm(node) || (node.is("MatMul") && node.input(1)->info.rank() == 2);
}

// For each input, whether it has rows of its own on the axis. Absent unless each row of the result needs only those.
std::optional<std::vector<bool>> inputs_with_rows(const Node& node, int64_t axis) {
  const ValueInfo& result = node.output()->info;
  if (!result.shape || std::ssize(*result.shape) < -axis || node.has_used_output(1)) return std::nullopt;
  std::vector<bool> have_rows(node.inputs().size());
  if (multiplies_rows(node)) {
    have_rows[0] = true;
    return have_rows;
  }
  const int64_t rank = std::ssize(*result.shape);
  const bool is_row_wise =
      node.def->has(kRowWise) && normalize_axis(node.attributes.as<SoftmaxAttributes>().axis, rank) > rank + axis;
  if (!is_row_wise && !node.def->is_elementwise()) return std::nullopt;
  for (size_t i = 0; i < have_rows.size(); ++i) {
    if (!node.input(i)) continue;
    const ValueInfo& input = node.input(i)->info;
    if (!input.shape) return std::nullopt;
    have_rows[i] = std::ssize(*input.shape) >= -axis && input.dim(axis) != 1;
    if (have_rows[i] && input.dim(axis) != result.dim(axis)) return std::nullopt;
  }
  return std::ranges::count(have_rows, true) > 0 ? std::optional(have_rows) : std::nullopt;
}

// The nodes of which nothing is read but the rows that one node selects.
class NarrowedNodes {
 public:
  NarrowedNodes(const Node& selector, const RowSelection& selection) : selection_(selection) {
    have_rows_[&selector].resize(selector.inputs().size());
    have_rows_[&selector][0] = true;
    for (std::vector<Edge*> pending{selector.input(0)}; !pending.empty();) {
      Edge* const edge = pending.back();
      pending.pop_back();
      Node* const node = edge->producer();
      if (!node || !node->def || node->output() != edge || have_rows_.contains(node) || !is_read_by_rows(edge))
        continue;
      const std::optional<std::vector<bool>> have_rows = inputs_with_rows(*node, selection.axis);
      if (!have_rows) continue;
      have_rows_[node] = *have_rows;
      last_first_.push_back(node);
      for (size_t i = 0; i < have_rows->size(); ++i) {
        if ((*have_rows)[i]) pending.push_back(node->input(i));
      }
    }
  }

  bool saves_a_gemm() const {
    return std::ranges::any_of(last_first_, [](const Node* node) { return multiplies_rows(*node); });
  }

  // Builds them anew on the selected rows, and returns the result of the last.
  Edge* rebuild(Graph& graph) const {
    std::unordered_map<const Edge*, Edge*> narrowed;
    for (Node* node : std::views::reverse(last_first_)) {
      const GraphBuilder build(graph, *node);
      std::vector<Edge*> inputs = node->inputs();
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (have_rows_.at(node)[i])
          inputs[i] = narrowed.contains(inputs[i]) ? narrowed[inputs[i]] : selection_.apply(build, inputs[i]);
      }
      narrowed[node->output()] = build.node(static_cast<const Operation&>(*node), inputs, 1)[0];
    }
    return narrowed.at(last_first_.front()->output());
  }

 private:
  bool is_read_by_rows(const Edge* edge) const {
    return !edge->is_graph_output() && std::ranges::all_of(edge->consumers(), [&](const Node* reader) {
      const auto found = have_rows_.find(reader);
      return found != have_rows_.end() &&
             std::ranges::all_of(std::views::iota(size_t{0}, reader->inputs().size()),
                                 [&](size_t i) { return reader->input(i) != edge || found->second[i]; });
    });
  }

  RowSelection selection_;
  std::unordered_map<const Node*, std::vector<bool>> have_rows_;
  std::vector<Node*> last_first_;
};

}  // namespace

Edge* gather_rows_early(Graph& graph, Edge* x, Edge* indices) {
  const RowSelection selection{.axis = -2, .indices = indices};
  Edge* const gathered = selection.apply(GraphBuilder(graph), x);
  const NarrowedNodes narrowed(*gathered->producer(), selection);
  return narrowed.saves_a_gemm() ? narrowed.rebuild(graph) : gathered;
}

bool compute_only_selected_rows(Graph& graph) {
  bool changed = false;
  for (Node& node : graph.nodes()) {
    const std::optional<RowSelection> selection = node.def && node.output() ? row_selection_of(node) : std::nullopt;
    if (!selection) continue;
    const NarrowedNodes narrowed(node, *selection);
    if (!narrowed.saves_a_gemm()) continue;
    const GraphBuilder build(graph, node);
    Edge* const rows = narrowed.rebuild(graph);
    const bool drops_axis = node.is("Gather") && node.input(1)->info.rank() == 0;
    graph.replace_uses(node.output(), drops_axis ? build.op("Squeeze", {rows, build.ints({selection->axis})}) : rows);
    changed = true;
  }
  if (changed) graph.remove_unused();
  return changed;
}

}  // namespace ferrule
