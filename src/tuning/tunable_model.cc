#include "tuning/tunable_model.h"

#include <algorithm>
#include <set>

#include "compiler/engine_internals.h"
#include "core/cancellation.h"
#include "ops/fused/fused.h"
#include "ops/fused/sdpa.h"
#include "ops/op_def.h"

namespace ferrule::tuning {
namespace {

void make_names_unique(Graph& main) {
  std::set<std::string> taken;
  size_t serial = 0;
  for_each_graph(main, [&](Graph& graph) {
    for (Node& node : graph.nodes()) {
      const std::string stem = node.name.empty() ? node.op_type : node.name;
      for (node.name = stem; !taken.insert(node.name).second;) node.name = format_text("{}_{}", stem, ++serial);
    }
  });
}

bool multiplies_matrices(const Node& node) { return is_sdpa(node) || (node.def && node.def->has(kContracts)); }

// For each node of an optimized graph that multiplies matrices, its own name and those of its parts that do.
void collect_fused_names(const Graph& graph, std::vector<std::vector<std::string>>& found) {
  for (const Node& node : graph.nodes()) {
    if (const Graph* const body = fused_body(node)) {
      std::vector<std::string> names;
      for (const Node& part : body->nodes()) {
        if (multiplies_matrices(part)) names.push_back(part.name);
      }
      if (!names.empty()) found.emplace_back(std::move(names)).push_back(node.name);
      continue;
    }
    if (multiplies_matrices(node)) found.push_back({node.name});
    for (const Graph* subgraph : node.subgraphs()) collect_fused_names(*subgraph, found);
  }
}

// Joins the lists that have a name in common.
std::vector<std::vector<std::string>> joined(const std::vector<std::vector<std::string>>& lists) {
  std::vector<std::vector<std::string>> sets;
  std::map<std::string, size_t> owners;
  for (const std::vector<std::string>& list : lists) {
    size_t target = sets.size();
    for (const std::string& name : list) {
      if (owners.contains(name)) target = std::min(target, owners[name]);
    }
    if (target == sets.size()) sets.emplace_back();
    for (const std::string& name : list) {
      const auto owner = owners.find(name);
      if (owner != owners.end() && owner->second == target) continue;
      for (const std::string& moved :
           owner == owners.end() ? std::vector{name} : std::exchange(sets[owner->second], {})) {
        owners[moved] = target;
        sets[target].push_back(moved);
      }
    }
  }
  std::erase_if(sets, [](const std::vector<std::string>& set) { return set.empty(); });
  return sets;
}

Session session_of(Model model, const Options& options) {
  return Session(EngineInternals::compile(std::move(model), options, {.keeps_precisions = true}));
}

}  // namespace

TunableModel::TunableModel(Model model, Options options) : model_(std::move(model)), options_(std::move(options)) {
  model_.precisions = {};
  // Batch normalization is then part of the weights that are quantized.
  Options basic = options_;
  basic.optimization = std::min(basic.optimization, Optimization::kBasic);
  basic.precision = Precision::kFull;
  basic.skip_padding = false;
  prepare_model(model_, basic, Target::kStored);
  make_names_unique(model_.graph);
  int8_groups_ = Int8Candidates(model_.graph).groups;
  find_layers();
}

void TunableModel::find_layers() {
  Model optimized = model_.clone();
  prepare_model(optimized, options_, Target::kCpu);
  std::vector<std::vector<std::string>> together;
  collect_fused_names(optimized.graph, together);
  std::map<std::string_view, size_t> group_by_first_node;
  for (size_t i = 0; i < int8_groups_.size(); ++i) {
    together.push_back(int8_groups_[i].nodes);
    group_by_first_node.emplace(int8_groups_[i].nodes[0], i);
  }
  for (std::vector<std::string>& nodes : joined(together)) {
    Layer& layer = layers_.emplace_back(Layer{std::move(nodes)});
    for (const std::string& node : layer.nodes) {
      if (group_by_first_node.contains(node)) layer.int8_groups.push_back(group_by_first_node[node]);
    }
  }
}

void TunableModel::calibrate(std::span<const NamedValues> samples, FunctionRef<void()> next) {
  if (int8_groups_.empty()) return;
  Model probe = model_.clone();
  const std::vector<Edge*> inputs = Int8Candidates(probe.graph).inputs;
  probe.graph.set_outputs(inputs);
  probe.outputs.clear();
  for (size_t i = 0; i < inputs.size(); ++i) probe.outputs.push_back({.name = format_text("input of layer {}", i)});
  const Session session = session_of(std::move(probe), options_);
  for (const NamedValues& sample : samples) {
    const std::vector<Value> seen = session.run(sample);
    for (size_t i = 0; i < seen.size(); ++i) {
      check_cancellation();
      int8_groups_[i].statistics.add(seen[i].tensor(), int8_groups_[i].channel_axis);
    }
    next();
  }
  quantize(model_.graph, int8_groups_);
}

bool TunableModel::can_be_int8(size_t layer) const {
  return std::ranges::any_of(layers_[layer].int8_groups,
                             [&](size_t group) { return !int8_groups_[group].weights.empty(); });
}

Model TunableModel::with(const Assignment& assignment) const {
  Model model = model_.clone();
  std::vector<const Int8Group*> quantized;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (assignment[i] == Arithmetic::kInt8) {
      for (const size_t group : layers_[i].int8_groups) {
        if (!int8_groups_[group].weights.empty()) quantized.push_back(&int8_groups_[group]);
      }
    } else if (assignment[i] != Arithmetic::kHighest) {
      for (const std::string& node : layers_[i].nodes)
        model.precisions.by_node[node] = static_cast<MatmulPrecision>(assignment[i]);
    }
  }
  insert_qdq(model.graph, quantized);
  return model;
}

Session TunableModel::compile(const Assignment& assignment, bool profiles) const {
  Options options = options_;
  options.profiling = profiles;
  return session_of(with(assignment), options);
}

}  // namespace ferrule::tuning
