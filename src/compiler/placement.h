// Which device each node runs on.
#pragma once

#include "plan/program.h"

namespace ferrule {

/// The devices that the options list and that are there, in order, and at last the CPU. None follows the CPU.
std::vector<Device> choose_devices(const Options& options);

/// The devices that nodes were given by hand. Rewrites change a node's type but keep its name, so it is made from the
/// graph as it was written.
class Pins {
 public:
  /// Throws if a node or a device is named that is not there.
  Pins(Graph& graph, const Placement& placement, std::span<const Device> devices);

  std::optional<Device> of(const Node& node) const;

 private:
  std::map<std::string, Device, std::less<>> by_operator_;
  std::map<std::string, Device, std::less<>> by_node_;
};

/// Sets the device of each node of an optimized graph. Fused nodes whose parts must go separate ways are taken apart.
void place_nodes(Graph& graph, const Placement& placement, const Pins& pins, const Backends& backends);

}  // namespace ferrule
