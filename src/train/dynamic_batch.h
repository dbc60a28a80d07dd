// A function is traced on batches of three sizes, and the constants in which the traces differ are then computed from
// the size of the batch.
#pragma once

#include <array>
#include <span>

#include "ferrule/autograd.h"
#include "graph/graph.h"

namespace ferrule::train {

/// Two sizes give a line and the third confirms it. Models seldom have axes of these sizes.
inline constexpr std::array<int64_t, 3> kBatches{7, 11, 13};

struct Traced {
  Graph graph;
  Tensors inputs;
  Tensors outputs;
};

/// Takes a trace for each of `kBatches`, and rewrites the first to hold for any size of that axis of its inputs.
/// Throws kUnsupported if the traces differ in a way that a graph cannot follow.
void make_batch_dynamic(std::span<Traced> traces, int64_t axis);

}  // namespace ferrule::train
