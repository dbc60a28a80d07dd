// If, Loop, Scan and the operators on sequences, as eager operations on their tensors.
#pragma once

#include "train/tape.h"

namespace ferrule::train {

bool follows_flow(const Node& node);
/// The inputs end with the captures.
std::vector<Value> follow_flow(const Node& node, std::vector<Value> inputs, Device device);

}  // namespace ferrule::train
