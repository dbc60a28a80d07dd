// Some models compute every position in another way once the text is longer than some length. LongRoPE changes its
// rotary table there. Keys and values from before that length are of no use after it.
#pragma once

#include <set>

#include "graph/graph.h"

namespace ferrule {

/// The lengths at which a decoder may change, each the first that is beyond one. They are found where the graph
/// compares a single integer with a constant. A comparison of something else costs a little time, and changes no
/// result.
std::set<int64_t> find_length_thresholds(const Graph& graph);

}  // namespace ferrule
