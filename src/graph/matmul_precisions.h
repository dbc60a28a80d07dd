#pragma once

#include <map>
#include <string>

#include "ferrule/options.h"

namespace ferrule {

/// The `matmul_precision` of each node of a model.
struct MatmulPrecisions {
  bool operator==(const MatmulPrecisions& other) const = default;

  MatmulPrecision usual = MatmulPrecision::kHighest;
  /// The exceptions, by the names of their nodes. Rewrites pass a node's name on to what takes its place.
  std::map<std::string, MatmulPrecision> by_node{};
};

}  // namespace ferrule
