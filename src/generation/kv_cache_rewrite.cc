#include "generation/kv_cache_rewrite.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <unordered_set>

#include "core/strided.h"
#include "generation/past_join.h"
#include "ops/fused/fused.h"
#include "ops/fused/sdpa.h"
#include "passes/attention.h"
#include "passes/queries.h"

namespace ferrule {
namespace {

constexpr DataType kFloat = DataType::kFloat32;
constexpr int kLengthAxis = 2;

// Older exports drop the batch axis, for a GEMM of rank 3.
bool drops_batch(const Node* node) {
  if (!node->is("Reshape") || node->input(0)->info.rank() != 4) return false;
  const ValueInfo& before = node->input(0)->info;
  const ValueInfo& after = node->output()->info;
  const auto is_kept = [&](int axis) {
    return after.dim(axis).is_constant() && after.dim(axis) == before.dim(axis + 1);
  };
  return after.rank() == 3 && before.dim(0) == 1 && is_kept(0) && is_kept(2);
}

bool only_rearranges(const Node* node) {
  return node->is("Transpose") || node->is("Cast") || repeats_heads(node) || drops_batch(node);
}

// Gives the readers of an edge's shape another.
void replace_shape(Graph& graph, const Edge* edge, FunctionRef<Edge*(const GraphBuilder&)> make_shape) {
  for (Node* reader : std::vector(edge->consumers())) {
    if (!reader->is("Shape")) continue;
    const GraphBuilder build(graph, *reader);
    graph.replace_uses(reader->output(), part_of_shape(build, *reader, make_shape(build)));
  }
}

// Whether all that reads the elements of an edge, as they are or cast, is among `readers`.
bool is_read_only_by(const Edge* edge, const std::unordered_set<const Node*>& readers) {
  return std::ranges::all_of(edge->consumers(), [&](const Node* node) {
    return node->is("Shape") || readers.contains(node) || (node->is("Cast") && node->output()->consumers().empty());
  });
}

}  // namespace

/// How past and new keys or values come to one of attention's GEMMs.
struct KvCacheRewrite::Path {
  /// A tensor with an axis as long as the past, or as past and new together.
  struct Stage {
    Edge* edge;
    Shape shape;  // -1 on that axis.
    bool is_past;
  };

  Pair* pair = nullptr;
  Edge* update = nullptr;
  Edge* joined = nullptr;
  std::vector<Stage> stages{};
};

KvCacheRewrite::KvCacheRewrite(Graph& graph, Edge* token_ids) : graph_(graph) {
  const GraphBuilder build(graph, graph.nodes().front());
  const auto length_of = [&](std::string_view name) {
    return build.op("Shape", {graph.add_input(std::string(name), {.type = kFloat, .shape = Dims{Dim(), 0}})},
                    {{"end", 1}});
  };
  Edge* const start = graph.add_input(std::string(kStart), ValueInfo::of(DataType::kInt64, {1}));
  start_ = build.node({.op_type = std::string(kStageBreak), .domain = std::string(kFusedDomain)}, {start}, 1)[0];
  filled_ = length_of(kFilled);
  window_ = length_of(kWindow);
  total_ = build.op("Add", {filled_, build.op("Shape", {token_ids}, {{"start", 1}})});
}

std::optional<KvCacheRewrite::Path> KvCacheRewrite::path_to(Node& reader, size_t input, int length_axis,
                                                            std::span<Pair> pairs) const {
  // Back from the reader to where the past and the new are joined.
  std::vector<Node*> steps;
  Node* last = reader.input(input)->producer();
  for (; last && only_rearranges(last); last = last->input(0)->producer()) steps.push_back(last);
  const std::optional<PastJoin> join = PastJoin::ending_in(last);
  if (!join) return std::nullopt;
  std::unordered_set<const Node*> readers(steps.begin(), steps.end());
  readers.insert({&reader, last});
  if (join->pad) {
    if (!made_only_for_one(join->pad->output(), "Pad") || join->present->consumers().size() != 1) return std::nullopt;
    readers.insert(join->pad);
  }
  const auto pair = std::ranges::find(pairs, before_casts(join->past), &Pair::past);
  if (pair == pairs.end() || pair->is_in_place || before_casts(graph_.outputs()[pair->present]) != join->present)
    return std::nullopt;
  Path path{.pair = &*pair, .update = join->update, .joined = last->output()};

  const int64_t heads = path.update->info.dim(1).value();
  const int64_t head_size = path.update->info.dim(3).value();
  Shape shape{1, heads, -1, head_size};
  Edge* past = join->past;
  for (; past != pair->past; past = past->producer()->input(0)) {
    readers.insert(past->producer());
    path.stages.push_back({past, shape, true});
  }
  path.stages.push_back({past, shape, true});
  path.stages.push_back({path.joined, shape, false});
  for (const Node* step : std::views::reverse(steps)) {
    if (step->is("Gather")) shape[1] = shape[1] < 0 ? 0 : step->output()->info.dim(1).value();
    if (step->is("Reshape")) {
      if (shape[kLengthAxis] >= 0) return std::nullopt;
      shape = Shape{shape[1], -1, shape[3]};
    }
    const Shape before = shape;
    const std::span<const int64_t> order = step->attributes.as<TransposeAttributes>().order;
    if (step->is("Transpose") && order.empty()) return std::nullopt;
    for (size_t axis = 0; axis < order.size(); ++axis) shape[axis] = before[normalize_axis(order[axis], before.size())];
    path.stages.push_back({step->output(), shape, false});
  }
  const auto is_private = [&](const Path::Stage& stage) { return is_read_only_by(stage.edge, readers); };
  return shape[shape.size() + length_axis] < 0 && std::ranges::all_of(path.stages, is_private) ? std::optional(path)
                                                                                               : std::nullopt;
}

bool KvCacheRewrite::redirect(const std::optional<Path>& keys, const std::optional<Path>& values) {
  if (!keys || !values || keys->pair == values->pair) return false;
  redirect(*keys);
  redirect(*values);
  return true;
}

void KvCacheRewrite::redirect(const Path& path) {
  for (const Path::Stage& stage : path.stages) {
    replace_shape(graph_, stage.edge, [&](const GraphBuilder& build) {
      std::vector<Edge*> sizes;
      for (const int64_t size : stage.shape)
        sizes.push_back(size >= 0 ? build.ints({size}) : stage.is_past ? filled_ : total_);
      return build.op("Concat", sizes, {{"axis", 0}});
    });
    if (Node* const reshape = stage.edge->producer(); reshape && reshape->is("Reshape"))
      graph_.set_input(*reshape, 1, GraphBuilder(graph_, *reshape).ints(stage.shape));
  }
  Edge* const cache = path.pair->past;
  const Shape& shape = path.stages.front().shape;
  cache->info = {.type = kFloat, .shape = Dims{1, shape[1], Dim(), shape[3]}};
  const GraphBuilder build(graph_, *path.joined->producer());
  Edge* const updated =
      build.op("TensorScatter", {cache, build.cast(path.update, kFloat), start_}, {{"axis", kLengthAxis}});
  std::vector<Edge*> outputs = graph_.outputs();
  outputs[path.pair->present] = updated;
  graph_.set_outputs(outputs);
  graph_.replace_uses(path.joined, build.op("Slice", {updated, build.ints({0}), window_, build.ints({kLengthAxis})}));
  path.pair->is_in_place = true;
}

// Where nothing is hidden, the last column is repeated, so that the scores that will be hidden stay finite.
Edge* KvCacheRewrite::padded(const GraphBuilder& build, Edge* operand, bool hides) const {
  Edge* const pads = build.op("Concat", {build.ints({0}), build.op("Sub", {window_, total_})}, {{"axis", 0}});
  Edge* const filler = hides ? build.scalar(kFloat, -std::numeric_limits<double>::infinity()) : nullptr;
  return build.op("Pad", {build.op("Expand", {operand, total_}), pads, filler, build.ints({-1})},
                  {{"mode", std::string(hides ? "constant" : "edge")}});
}

void KvCacheRewrite::limit_keys(Node& sdpa) {
  const GraphBuilder build(graph_, sdpa);
  Edge* const counts = sdpa.input(SdpaEdges::kKeyCounts);
  graph_.set_input(sdpa, SdpaEdges::kKeyCounts, counts ? build.op("Min", {counts, total_}) : total_);
  for (const size_t addend : {SdpaEdges::kBias, SdpaEdges::kMask}) {
    if (sdpa.input(addend)) graph_.set_input(sdpa, addend, padded(build, sdpa.input(addend), /*hides=*/true));
  }
}

void KvCacheRewrite::pad_scores(std::span<Node* const> attention) {
  Node& softmax = **std::ranges::find_if(attention, [](const Node* node) { return node->is("Softmax"); });
  bool is_hidden = false;
  for (size_t step = 1; attention[step] != &softmax; ++step) {
    Node& node = *attention[step];
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      Edge* const operand = node.input(i);
      if (!operand || operand == attention[step - 1]->output() || operand->info.rank() == 0 ||
          operand->info.dim(-1) == 1)
        continue;
      is_hidden = node.is("Add") && attention[step + 1] == &softmax;
      graph_.set_input(node, i, padded(GraphBuilder(graph_, node), operand, is_hidden));
    }
  }
  if (is_hidden) return;
  const GraphBuilder build(graph_, softmax);
  graph_.set_input(softmax, 0, build.op("Add", {softmax.input(0), padded(build, build.scalar(kFloat, 0), true)}));
}

void KvCacheRewrite::apply(std::span<Pair> pairs) {
  for (Node& node : graph_.nodes()) {
    if (is_sdpa(node)) {
      if (redirect(path_to(node, SdpaEdges::kKeys, -2, pairs), path_to(node, SdpaEdges::kValues, -2, pairs)))
        limit_keys(node);
    } else if (const std::vector<Node*> attention = attention_from(node); !attention.empty()) {
      if (redirect(path_to(node, 1, -1, pairs), path_to(*attention.back(), 1, -2, pairs))) pad_scores(attention);
    }
  }
  graph_.remove_unused();
}

void KvCacheRewrite::run_prologue_first(Graph& graph) {
  std::list<Node>& nodes = graph.nodes();
  const auto stage_break = std::ranges::find(nodes, kStageBreak, &Node::op_type);
  if (stage_break == nodes.end()) return;
  std::unordered_set<const Node*> later{&*stage_break};
  for (auto next = std::next(stage_break); next != nodes.end();) {
    const auto node = next++;
    const auto waits = [&](const Edge* edge) {
      // A view of the encoder's keys would be copied if it passed from one stage to the next.
      return edge && (edge->producer() ? later.contains(edge->producer()) : node->is("Transpose") && !edge->constant());
    };
    if (std::ranges::any_of(node->inputs(), waits)) {
      later.insert(&*node);
    } else {
      nodes.splice(stage_break, nodes, node);
    }
  }
}

}  // namespace ferrule
