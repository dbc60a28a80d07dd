// Ensembles of decision trees. The three operators describe them in two ways, which both become a Forest.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/ml/families.h"
#include "ops/ml/prediction.h"

namespace ferrule {
namespace {

// A branch's index, or the complement of a leaf's.
using Link = int32_t;

// How a feature can compare with a threshold. A test is the set of the outcomes that it accepts. Each outcome's bit is
// numbered `(x <= threshold) + 2 * (x >= threshold)`, so that a walk takes no branch that a processor must guess.
enum Outcome : uint8_t { kMissing = 1, kLess = 2, kGreater = 4, kEqual = 8 };

// In the order of TreeEnsemble's modes.
constexpr std::array<std::string_view, 7> kModeNames{"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",   "BRANCH_GT",
                                                     "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER"};
constexpr std::array<uint8_t, 7> kModeTests{
    kLess | kEqual, kLess, kGreater | kEqual, kGreater, kEqual, kLess | kGreater | kMissing, kEqual};
constexpr int64_t kAtMostMode = 0;
constexpr int64_t kMemberMode = 6;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Branch {
  double threshold;          // Or the index of a set.
  std::array<Link, 2> next;  // If the test fails, and if it passes.
  int32_t feature;
  uint8_t accepted;
  bool tests_membership;
};

struct Vote {
  int64_t target;
  double weight;
};

enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };

struct Forest {
  void add_branch(int64_t mode, int64_t feature, double threshold, bool missing_passes, Link if_false, Link if_true) {
    check(mode >= 0 && mode < std::ssize(kModeTests), "a node has an unknown mode");
    check(feature >= 0 && feature < INT32_MAX, "a node tests feature {}", feature);
    features = std::max(features, feature + 1);
    if (kModeTests[mode] == kLess && threshold > -kInfinity) {
      mode = kAtMostMode;
      threshold = std::nextafter(threshold, -kInfinity);
    }
    only_tests_at_most &= mode == kAtMostMode;
    branches.push_back({threshold,
                        {if_false, if_true},
                        static_cast<int32_t>(feature),
                        static_cast<uint8_t>(kModeTests[mode] | (missing_passes ? kMissing : 0)),
                        mode == kMemberMode});
  }

  void add_leaf(std::span<const Vote> leaf_votes) {
    for (const Vote& vote : leaf_votes) {
      check(vote.target >= 0 && vote.target < targets, "a leaf votes for target {} of {}", vote.target, targets);
      votes.push_back(vote);
    }
    leaf_starts.push_back(votes.size());
  }

  // Branches may be shared, but a walk must end.
  void require_no_cycles() const {
    std::vector<int64_t> parents(branches.size());
    for (const Branch& branch : branches) {
      for (const Link link : branch.next) {
        if (link >= 0) ++parents[link];
      }
    }
    std::vector<Link> ready;
    for (Link link = 0; link < std::ssize(branches); ++link) {
      if (parents[link] == 0) ready.push_back(link);
    }
    for (size_t i = 0; i < ready.size(); ++i) {
      for (const Link link : branches[ready[i]].next) {
        if (link >= 0 && --parents[link] == 0) ready.push_back(link);
      }
    }
    check(ready.size() == branches.size(), "a tree has a cycle");
  }

  // `kIsPlain` says that `only_tests_at_most` holds and that no feature is missing.
  template <bool kIsPlain, class T>
  Link follow(const Branch& branch, const T* row) const {
    const double x = row[branch.feature];
    if constexpr (kIsPlain) return branch.next[size_t{x <= branch.threshold}];
    unsigned outcome = 1U << (unsigned{x <= branch.threshold} + 2 * unsigned{x >= branch.threshold});
    if (branch.tests_membership) [[unlikely]] {
      if (!std::isnan(x)) outcome = is_member(x, branch) ? kEqual : kLess;
    }
    return branch.next[static_cast<size_t>((branch.accepted & outcome) != 0)];
  }

  bool is_member(double x, const Branch& branch) const {
    return std::ranges::binary_search(sets[static_cast<size_t>(branch.threshold)], x);
  }

  void count_votes(Link leaf, std::span<double> scores) const {
    const std::span own(votes.data() + leaf_starts[~leaf], votes.data() + leaf_starts[~leaf + 1]);
    if (aggregate <= Aggregate::kSum) {
      for (const auto [target, weight] : own) scores[target] += weight;
      return;
    }
    for (const auto [target, weight] : own)
      scores[target] =
          aggregate == Aggregate::kMin ? std::fmin(scores[target], weight) : std::fmax(scores[target], weight);
  }

  void finish_scores(std::span<double> scores) const {
    for (size_t i = 0; i < scores.size(); ++i) {
      if (aggregate == Aggregate::kAverage) scores[i] /= static_cast<double>(roots.size());
      if (aggregate > Aggregate::kSum && std::isnan(scores[i])) scores[i] = 0;
      if (!base.empty()) scores[i] += base[i];
    }
    if (total_of_two) scores[0] = *total_of_two - scores[1];
  }

  const Tensor* class_labels() const { return labels.size() > 0 ? &labels : nullptr; }

  std::vector<Branch> branches;
  std::vector<Link> roots;
  std::vector<Vote> votes;
  std::vector<size_t> leaf_starts{0};  // Into the votes.
  std::vector<std::vector<double>> sets;
  std::vector<double> base;
  bool only_tests_at_most = true;
  int64_t features = 0;
  int64_t targets = 0;
  Aggregate aggregate = Aggregate::kSum;
  PostTransform transform = PostTransform::kNone;
  Tensor labels;
  // Where only the second of two classes is scored: what the two scores add up to.
  std::optional<double> total_of_two;
};

std::span<const int64_t> column(const Attributes& attributes, std::string_view name, size_t length) {
  const std::span<const int64_t> values = attributes.integers(name);
  check(values.size() == length && length < INT32_MAX, "attribute '{}' has {} values, but needs {}", name,
        values.size(), length);
  return values;
}

std::vector<int64_t> missing_passes(const Attributes& attributes, size_t length) {
  constexpr std::string_view kName = "nodes_missing_value_tracks_true";
  if (attributes.integers(kName).empty()) return std::vector<int64_t>(length);
  const std::span<const int64_t> flags = column(attributes, kName, length);
  return {flags.begin(), flags.end()};
}

// Reads nodes that are named by their tree and their number in it. The votes' attributes start with `prefix`.
void read_numbered_nodes(Forest& forest, const Attributes& attributes, const std::string& prefix) {
  const std::vector<double> thresholds = real_list(attributes, {"nodes_values_as_tensor", "nodes_values"});
  const size_t count = thresholds.size();
  const std::span<const std::string> modes = attributes.texts("nodes_modes");
  check(modes.size() == count, "attribute 'nodes_modes' has {} values, but needs {}", modes.size(), count);
  const auto trees = column(attributes, "nodes_treeids", count);
  const auto ids = column(attributes, "nodes_nodeids", count);
  std::map<std::pair<int64_t, int64_t>, Link> links;
  std::map<int64_t, Link> roots;
  Link branches = 0;
  Link leaves = 0;
  for (size_t i = 0; i < count; ++i) {
    const Link link = modes[i] == "LEAF" ? ~leaves++ : branches++;
    check(links.try_emplace({trees[i], ids[i]}, link).second, "tree {} has two nodes numbered {}", trees[i], ids[i]);
    if (roots.try_emplace(trees[i], link).second) forest.roots.push_back(link);
  }
  const auto link_to = [&](int64_t tree, int64_t id) {
    const auto found = links.find({tree, id});
    check(found != links.end(), "tree {} has no node {}", tree, id);
    return found->second;
  };

  const auto features = column(attributes, "nodes_featureids", count);
  const auto if_false = column(attributes, "nodes_falsenodeids", count);
  const auto if_true = column(attributes, "nodes_truenodeids", count);
  const std::vector<int64_t> missing = missing_passes(attributes, count);
  for (size_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") continue;
    const int64_t mode = std::ranges::find(kModeNames, modes[i]) - kModeNames.begin();
    check(mode < kMemberMode, "'{}' is not the mode of a node", modes[i]);
    forest.add_branch(mode, features[i], thresholds[i], missing[i] != 0, link_to(trees[i], if_false[i]),
                      link_to(trees[i], if_true[i]));
  }

  const std::vector<double> weights = real_list(attributes, {prefix + "_weights_as_tensor", prefix + "_weights"});
  const auto vote_trees = column(attributes, prefix + "_treeids", weights.size());
  const auto vote_nodes = column(attributes, prefix + "_nodeids", weights.size());
  const auto targets = column(attributes, prefix + "_ids", weights.size());
  std::vector<std::vector<Vote>> votes(leaves);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (const Link link = link_to(vote_trees[i], vote_nodes[i]); link < 0)
      votes[~link].push_back({targets[i], weights[i]});
  }
  for (const std::vector<Vote>& leaf_votes : votes) forest.add_leaf(leaf_votes);
  forest.require_no_cycles();
  forest.base = real_list(attributes, {"base_values_as_tensor", "base_values"});
  forest.transform = post_transform_of(attributes);
}

void require_base_for_each_target(const Forest& forest) {
  check(forest.base.empty() || std::ssize(forest.base) == forest.targets, "there are {} base values for {} targets",
        forest.base.size(), forest.targets);
}

std::shared_ptr<const void> prepare_regressor(const Attributes& attributes) {
  auto forest = std::make_shared<Forest>();
  forest->targets = count_attribute(attributes, "n_targets", 1);
  const int function = attributes.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  forest->aggregate = std::array{Aggregate::kSum, Aggregate::kAverage, Aggregate::kMin, Aggregate::kMax}[function];
  read_numbered_nodes(*forest, attributes, "target");
  require_base_for_each_target(*forest);
  return forest;
}

// Exporters give a model of two classes the votes for the second alone, under either number. They are probabilities
// if none is negative and nothing squashes them afterwards, and otherwise margins.
void score_second_class_only(Forest& forest) {
  for (Vote& vote : forest.votes) vote.target = 1;
  if (forest.base.size() == 1) forest.base.push_back(forest.base[0]);
  const bool squashed = forest.transform != PostTransform::kNone && forest.transform != PostTransform::kProbit;
  const bool has_negative = std::ranges::any_of(forest.votes, [](const Vote& vote) { return vote.weight < 0; });
  forest.total_of_two = squashed || has_negative ? 0 : 1;
}

std::shared_ptr<const void> prepare_classifier(const Attributes& attributes) {
  auto forest = std::make_shared<Forest>();
  forest->labels = class_labels(attributes);
  forest->targets = forest->labels.size();
  read_numbered_nodes(*forest, attributes, "class");
  const std::vector<Vote>& votes = forest->votes;
  if (forest->targets == 2 && std::ranges::adjacent_find(votes, std::not_equal_to(), &Vote::target) == votes.end()) {
    score_second_class_only(*forest);
  }
  require_base_for_each_target(*forest);
  return forest;
}

// Each set ends with NaN.
std::vector<std::vector<double>> read_sets(const Attributes& attributes) {
  std::vector<std::vector<double>> sets(1);
  for (const double value : real_list(attributes, {"membership_values"})) {
    if (std::isnan(value)) {
      sets.emplace_back();
    } else {
      sets.back().push_back(value);
    }
  }
  for (std::vector<double>& set : sets) std::ranges::sort(set);
  return sets;
}

std::shared_ptr<const void> prepare_ensemble(const Attributes& attributes) {
  auto forest = std::make_shared<Forest>();
  const auto numbered = [&](std::string_view name, auto fallback, auto last) {
    const int64_t number = attributes.integer(name, static_cast<int64_t>(fallback));
    check(number >= 0 && number <= static_cast<int64_t>(last), "attribute '{}' is out of range: {}", name, number);
    return static_cast<decltype(last)>(number);
  };
  forest->aggregate = numbered("aggregate_function", Aggregate::kSum, Aggregate::kMax);
  forest->transform = numbered("post_transform", PostTransform::kNone, PostTransform::kProbit);
  forest->targets = count_attribute(attributes, "n_targets", 1);
  forest->sets = read_sets(attributes);
  const std::vector<double> weights = real_list(attributes, {"leaf_weights"});
  const auto targets = column(attributes, "leaf_targetids", weights.size());
  for (size_t i = 0; i < weights.size(); ++i) forest->add_leaf(std::array{Vote{targets[i], weights[i]}});

  const std::vector<double> splits = real_list(attributes, {"nodes_splits"});
  const size_t count = splits.size();
  const SmallVector<int64_t> modes = to_ints(attributes.tensor("nodes_modes"));
  check(modes.size() == count, "attribute 'nodes_modes' has {} values, but needs {}", modes.size(), count);
  const auto link_to = [&](int64_t index, bool is_leaf) {
    check(index >= 0 && std::cmp_less(index, is_leaf ? weights.size() : count), "there is no {} {}",
          is_leaf ? "leaf" : "node", index);
    return static_cast<Link>(is_leaf ? ~index : index);
  };
  const auto features = column(attributes, "nodes_featureids", count);
  const auto if_false = column(attributes, "nodes_falsenodeids", count);
  const auto if_true = column(attributes, "nodes_truenodeids", count);
  const auto false_is_leaf = column(attributes, "nodes_falseleafs", count);
  const auto true_is_leaf = column(attributes, "nodes_trueleafs", count);
  const std::vector<int64_t> missing = missing_passes(attributes, count);
  size_t sets = 0;
  for (size_t i = 0; i < count; ++i) {
    forest->add_branch(modes[i], features[i], modes[i] == kMemberMode ? static_cast<double>(sets++) : splits[i],
                       missing[i] != 0, link_to(if_false[i], false_is_leaf[i] != 0),
                       link_to(if_true[i], true_is_leaf[i] != 0));
  }
  check(sets <= forest->sets.size(), "{} nodes test membership, but there are fewer sets", sets);
  for (const int64_t root : attributes.integers("tree_roots")) forest->roots.push_back(link_to(root, false));
  forest->require_no_cycles();
  return forest;
}

void forest_rule(ShapeContext& context) {
  const auto& forest = context.prepared<Forest>();
  const Dim features = set_prediction_outputs(context, forest.class_labels(), forest.targets);
  check(!is_negative(features - forest.features), "the trees read {} features, but there are {}", forest.features,
        features);
}

void ensemble_rule(ShapeContext& context) {
  forest_rule(context);
  context.set_type(0, context.type(0));
}

// This many walks are made together, so that they overlap in the processor: a block of rows through one tree, which
// then stays in the cache, or fewer rows through several trees.
constexpr int64_t kBlock = 32;
constexpr int64_t kStepsInATree = 16;

// Moves each link down to a leaf, by the features of its row.
template <bool kIsPlain, class T>
void walk(const Forest& forest, std::span<Link> links, const std::array<const T*, kBlock>& rows) {
  const Branch* const branches = forest.branches.data();
  // A link at a leaf takes an idle step, which costs less than a wrong guess of whether it is there.
  for (Link all = forest.branches.empty() ? -1 : 0; all >= 0;) {
    all = -1;
    for (size_t i = 0; i < links.size(); ++i) {
      const Link at_leaf = links[i] >> std::numeric_limits<Link>::digits;  // All ones or all zeros.
      const Link next = forest.follow<kIsPlain>(branches[links[i] & ~at_leaf], rows[i]);
      all &= links[i] = (links[i] & at_leaf) | (next & ~at_leaf);
    }
  }
}

template <class T>
void predict_block(const Forest& forest, const T* rows, int64_t width, int64_t first, int64_t count,
                   const Predictions& predictions) {
  if (forest.aggregate > Aggregate::kSum) {
    for (int64_t i = 0; i < count; ++i) std::ranges::fill(predictions.scores(first + i), NAN);
  }
  const std::span block(rows + first * width, static_cast<size_t>(count * width));
  const bool is_plain = forest.only_tests_at_most && width <= kStepsInATree * std::ssize(forest.roots) &&
                        std::ranges::none_of(block, [](T x) { return std::isnan(x); });
  std::array<Link, kBlock> links{};
  std::array<const T*, kBlock> features{};
  for (int64_t i = 0; i < kBlock; ++i) features[i] = rows + (first + i % count) * width;
  for (int64_t done = 0; done < std::ssize(forest.roots); done += kBlock / count) {
    const int64_t trees = std::min(kBlock / count, std::ssize(forest.roots) - done);
    for (int64_t tree = 0; tree < trees; ++tree) std::fill_n(&links[tree * count], count, forest.roots[done + tree]);
    (is_plain ? walk<true, T> : walk<false, T>)(forest, std::span(links).first(trees * count), features);
    for (int64_t tree = 0; tree < trees; ++tree) {
      for (int64_t i = 0; i < count; ++i) forest.count_votes(links[tree * count + i], predictions.scores(first + i));
    }
  }
  for (int64_t row = first; row < first + count; ++row) {
    forest.finish_scores(predictions.scores(row));
    predictions.finish_row(row, forest.transform);
  }
}

void forest_kernel(KernelContext& context) {
  const auto& forest = context.prepared<Forest>();
  const Tensor x =
      feature_matrix(context, context.input(0).type() == DataType::kFloat32 ? DataType::kFloat32 : DataType::kFloat64);
  Predictions predictions(context, forest.class_labels(), forest.targets);
  dispatch(FloatTypes{}, x.type(), [&]<class T> {
    const int64_t rows = x.dim(0);
    for_each_item(context, (rows + kBlock - 1) / kBlock, kBlock * kStepsInATree * std::ssize(forest.roots),
                  [&](int64_t block, int /*worker*/) {
                    predict_block(forest, x.values<T>().data(), x.dim(1), block * kBlock,
                                  std::min(kBlock, rows - block * kBlock), predictions);
                  });
  });
  predictions.store();
}

}  // namespace

// Hit rates are statistics of the training data, and have no bearing on results.
void add_tree_ops(Registry& registry) {
  registry.add({.domain = kMlDomain,
                .name = "TreeEnsemble",
                .attributes = "aggregate_function leaf_targetids leaf_weights membership_values n_targets "
                              "nodes_falseleafs nodes_falsenodeids nodes_featureids nodes_hitrates "
                              "nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
                              "nodes_truenodeids post_transform tree_roots",
                .shape_rule = ensemble_rule,
                .kernel = forest_kernel,
                .traits = kPerSample,
                .prepare = prepare_ensemble});
  registry.add({.domain = kMlDomain,
                .name = "TreeEnsembleClassifier",
                .outputs = {1, 2},
                .attributes = "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
                              "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
                              "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor "
                              "nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
                              "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform",
                .shape_rule = forest_rule,
                .kernel = forest_kernel,
                .traits = kPerSample,
                .prepare = prepare_classifier});
  registry.add({.domain = kMlDomain,
                .name = "TreeEnsembleRegressor",
                .attributes = "aggregate_function base_values base_values_as_tensor n_targets post_transform "
                              "target_ids target_nodeids target_treeids target_weights target_weights_as_tensor "
                              "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_hitrates_as_tensor "
                              "nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
                              "nodes_truenodeids nodes_values nodes_values_as_tensor",
                .shape_rule = forest_rule,
                .kernel = forest_kernel,
                .traits = kPerSample,
                .prepare = prepare_regressor});
}

}  // namespace ferrule
