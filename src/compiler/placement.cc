#include "compiler/placement.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "compiler/devices.h"
#include "core/data_type.h"
#include "ops/fused/fused.h"

namespace ferrule {
namespace {

class Placer {
 public:
  Placer(const Placement& placement, const Pins& pins, const Backends& backends)
      : placement_(placement), pins_(pins), backends_(backends) {}

  void place(Graph& graph) {
    for (Node& node : graph.nodes()) {
      if (!fused_body(node) || stays_whole(node)) continue;
      graph.replace_uses(node.output(), graph.add_copy_of(*fused_body(node), node.inputs(), &node)[0]);
    }
    graph.remove_unused();
    for (Node& node : graph.nodes()) {
      node.device = device_for(node);
      if (fused_body(node)) {
        for (Node& part : node.attributes.graph("body").nodes())
          part.device = can_run(node.device, part) ? node.device : Device();
      } else {
        for (Graph* subgraph : node.subgraphs()) place(*subgraph);
      }
    }
  }

 private:
  bool can_run(Device device, const Node& node) const {
    return device.is_cpu() ||
           (!is_dynamic(node) && (*std::ranges::find(backends_, device, &Backend::device))->supports(node));
  }

  Device first_that_can_run(const Node& node) const {
    if (placement_.mode == Placement::Mode::kCpuOnly) return {};
    return (*std::ranges::find_if(backends_, [&](const auto& backend) { return can_run(backend->device(), node); }))
        ->device();
  }

  bool stays_whole(const Node& node) const {
    const std::list<Node>& parts = fused_body(node)->nodes();
    const std::optional<Device> pin = pins_.of(parts.front());
    if (!std::ranges::all_of(parts, [&](const Node& part) { return pins_.of(part) == pin; })) return false;
    return can_run(pin.value_or(first_that_can_run(parts.front())), node);
  }

  bool is_large(const Edge* edge) const {
    if (edge == nullptr) return false;
    const std::optional<Shape> shape = edge->info.static_shape();
    return !shape || static_cast<double>(element_count(*shape)) * static_cast<double>(element_size(edge->info.type)) >=
                         static_cast<double>(placement_.least_bytes);
  }

  // Such integers are worked out on the host when a plan is bound.
  bool is_shape_arithmetic(const Node& node) {
    const auto is_known = [&](const Edge* edge) {
      return !edge || edge->constant() || from_shapes_.contains(edge->producer());
    };
    const bool result = node.def->has(kReadsOnlyShapes) || std::ranges::all_of(node.inputs(), is_known);
    if (!result || !node.output() || node.def->has(kRandom) || is_float(node.output()->info.type)) return false;
    from_shapes_.insert(&node);
    return true;
  }

  Device device_for(const Node& node) {
    const bool only_needs_shapes = is_shape_arithmetic(node);
    if (const std::optional<Device> pin = pins_.of(fused_body(node) ? fused_body(node)->nodes().front() : node)) {
      if (can_run(*pin, node)) return *pin;
      fail(ErrorCode::kUnsupported, "{} is placed on '{}', which cannot run it", describe(node), pin->name());
    }
    if (only_needs_shapes) return {};
    const Device device = first_that_can_run(node);
    const auto is_there = [&](const Edge* edge) {
      return edge && edge->producer() && edge->producer()->device == device;
    };
    const auto large = [&](const Edge* edge) { return is_large(edge); };
    const bool is_worth_it = std::ranges::any_of(node.inputs(), is_there) ||
                             std::ranges::any_of(node.inputs(), large) || std::ranges::any_of(node.outputs(), large);
    return is_worth_it ? device : Device();
  }

  const Placement& placement_;
  const Pins& pins_;
  const Backends& backends_;
  std::unordered_set<const Node*> from_shapes_;
};

}  // namespace

std::vector<Device> choose_devices(const Options& options) {
  std::vector<Device> devices;
  for (const std::string& name : options.providers) {
    const std::optional<Device> device = find_device(name);
    if (device && device->is_cpu()) break;
    if (device) {
      if (std::ranges::count(devices, *device) == 0) devices.push_back(*device);
      continue;
    }
    const std::span later(&name + 1, options.providers.data() + options.providers.size());
    const auto fallback =
        std::ranges::find_if(later, [](const std::string& other) { return find_device(other).has_value(); });
    if (fallback == later.end()) {
      fail(ErrorCode::kUnsupported, "{}; list \"cpu\" after it to fall back on that", explain_absence(name));
    }
    options.logger.log(Severity::kWarning, format_text("{}; falling back on '{}'", explain_absence(name), *fallback));
  }
  devices.emplace_back();
  return devices;
}

Pins::Pins(Graph& graph, const Placement& placement, std::span<const Device> devices) {
  const auto device_named = [&](const std::string& name, const std::string& pinned) {
    const auto found = std::ranges::find(devices, find_device(name));
    check(found != devices.end(), "'{}' is placed on '{}', which is not among the providers in use", pinned, name);
    return *found;
  };
  for (const auto& [type, device] : placement.by_operator) by_operator_[type] = device_named(device, type);
  if (by_operator_.empty() && placement.by_node.empty()) return;
  std::set<std::string_view> names;
  for_each_graph(graph, [&](const Graph& each) {
    for (const Node& node : each.nodes()) {
      names.insert(node.name);
      const auto found = by_operator_.find(node.op_type);
      if (found != by_operator_.end() && !node.name.empty()) by_node_[node.name] = found->second;
    }
  });
  for (const auto& [name, device] : placement.by_node) {
    check(names.contains(name), "the placement names a node '{}', but the model has none", name);
    by_node_[name] = device_named(device, name);
  }
}

std::optional<Device> Pins::of(const Node& node) const {
  if (const auto found = by_node_.find(node.name); found != by_node_.end()) return found->second;
  const auto found = by_operator_.find(node.op_type);
  return found == by_operator_.end() ? std::nullopt : std::optional(found->second);
}

void place_nodes(Graph& graph, const Placement& placement, const Pins& pins, const Backends& backends) {
  if (backends.size() > 1) Placer(placement, pins, backends).place(graph);
}

}  // namespace ferrule
