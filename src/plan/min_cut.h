#pragma once

#include <vector>

namespace ferrule {

/// Puts each vertex of a graph on the side of the source or of the sink, so that the edges from the first side to the
/// second weigh the least. It is Dinic's algorithm.
class MinCut {
 public:
  static constexpr int kSource = 0;
  static constexpr int kSink = 1;

  int add_vertex();
  /// The weight may be infinite, if no path of such edges leads from the source to the sink.
  void add_edge(int from, int to, double weight);
  /// Whether each vertex is on the side of the source. The time is linear in the size of the graph: one that would
  /// need more gets a cut that may not be the least.
  std::vector<bool> solve();

 private:
  struct Arc {
    int to;
    int next;  // From the same vertex. An arc and its reverse are neighbours.
    double room;
  };

  bool find_levels();
  void fill_shortest_paths();

  std::vector<int> first_arcs_{-1, -1};
  std::vector<Arc> arcs_;
  std::vector<int> levels_;
};

}  // namespace ferrule
