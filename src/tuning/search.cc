#include "tuning/search.h"

#include <algorithm>

namespace ferrule::tuning {
namespace {

// An option that fails may be followed by smaller ones that still fit. Each further search for them gains less.
constexpr int kSearches = 4;

struct Step {
  const Option* option;
  double error_per_second;
};

// For each layer, the lower convex hull of its error against the time saved. All are then merged by their slopes.
std::vector<Step> steps_by_merit(size_t layers, std::span<const Option> options) {
  std::vector<std::vector<const Option*>> by_layer(layers);
  for (const Option& option : options) by_layer[option.layer].push_back(&option);
  std::vector<Step> steps;
  for (const std::vector<const Option*>& own : by_layer) {
    for (Option reached{};; reached = *steps.back().option) {
      Step best{};
      for (const Option* option : own) {
        const double saved = option->seconds_saved - reached.seconds_saved;
        if (saved <= 0) continue;
        const double slope = (option->squared_error - reached.squared_error) / saved;
        if (!best.option || slope < best.error_per_second) best = {option, slope};
      }
      if (!best.option) break;
      steps.push_back(best);
    }
  }
  std::ranges::stable_sort(steps, {}, &Step::error_per_second);
  return steps;
}

Assignment after(Assignment assignment, std::span<const Step> steps) {
  for (const Step& step : steps) assignment[step.option->layer] = step.option->arithmetic;
  return assignment;
}

}  // namespace

Assignment fastest_assignment(size_t layers, std::span<const Option> options,
                              FunctionRef<bool(const Assignment&)> is_accurate) {
  Assignment best(layers, Arithmetic::kHighest);
  std::vector<Step> steps = steps_by_merit(layers, options);
  for (int search = 0; search < kSearches && !steps.empty(); ++search) {
    size_t passing = 0;
    for (size_t failing = steps.size() + 1, count = steps.size(); failing - passing > 1;
         count = (passing + failing) / 2)
      (is_accurate(after(best, std::span(steps).first(count))) ? passing : failing) = count;
    best = after(best, std::span(steps).first(passing));
    steps.erase(steps.begin(), steps.begin() + static_cast<ptrdiff_t>(std::min(passing + 1, steps.size())));
  }
  return best;
}

}  // namespace ferrule::tuning
