#include "plan/min_cut.h"

#include <algorithm>

namespace ferrule {
namespace {

// Each phase makes the shortest path longer. Real models need a handful.
constexpr int kMostPhases = 128;

}  // namespace

int MinCut::add_vertex() {
  first_arcs_.push_back(-1);
  return static_cast<int>(first_arcs_.size()) - 1;
}

void MinCut::add_edge(int from, int to, double weight) {
  if (from == to || from == kSink || to == kSource || weight <= 0) return;
  const auto index = static_cast<int>(arcs_.size());
  arcs_.push_back({to, first_arcs_[from], weight});
  arcs_.push_back({from, first_arcs_[to], 0});
  first_arcs_[from] = index;
  first_arcs_[to] = index + 1;
}

// The distance of each vertex from the source over arcs with room, or -1. Returns whether the sink has one.
bool MinCut::find_levels() {
  levels_.assign(first_arcs_.size(), -1);
  levels_[kSource] = 0;
  std::vector<int> queue{kSource};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (int arc = first_arcs_[queue[next]]; arc >= 0; arc = arcs_[arc].next) {
      const int to = arcs_[arc].to;
      if (arcs_[arc].room <= 0 || levels_[to] >= 0) continue;
      levels_[to] = levels_[queue[next]] + 1;
      if (to != kSink) queue.push_back(to);
    }
  }
  return levels_[kSink] >= 0;
}

void MinCut::fill_shortest_paths() {
  std::vector<int> untried = first_arcs_;
  std::vector<int> path;
  for (;;) {
    const int vertex = path.empty() ? kSource : arcs_[path.back()].to;
    if (vertex == kSink) {
      const auto narrowest = std::ranges::min_element(path, {}, [&](int arc) { return arcs_[arc].room; });
      const double flow = arcs_[*narrowest].room;
      for (const int arc : path) {
        arcs_[arc].room -= flow;
        arcs_[arc ^ 1].room += flow;
      }
      path.erase(narrowest, path.end());
      continue;
    }
    int& arc = untried[vertex];
    while (arc >= 0 && (arcs_[arc].room <= 0 || levels_[arcs_[arc].to] != levels_[vertex] + 1)) arc = arcs_[arc].next;
    if (arc >= 0) {
      path.push_back(arc);
    } else if (path.empty()) {
      return;
    } else {
      levels_[vertex] = -1;  // It is a dead end.
      path.pop_back();
    }
  }
}

std::vector<bool> MinCut::solve() {
  for (int phase = 0; find_levels() && phase < kMostPhases; ++phase) fill_shortest_paths();
  std::vector<bool> is_with_source(levels_.size());
  for (size_t vertex = 0; vertex < levels_.size(); ++vertex)
    is_with_source[vertex] = vertex != kSink && levels_[vertex] >= 0;
  return is_with_source;
}

}  // namespace ferrule
