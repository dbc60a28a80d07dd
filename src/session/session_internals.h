#pragma once

#include "ferrule/session.h"

namespace ferrule {

/// What the library and its bindings, but not its users, may do with sessions and contexts.
struct SessionInternals {
  /// An output, and where it is to go: into a tensor, or else into new memory on a device.
  struct Delivery {
    std::string name;
    Tensor target{};
    Device device{};
  };

  /// Has an output that is not bound end on a device, until the context is reset.
  static void deliver_on(ExecutionContext& context, std::string_view name, Device device);

  static std::vector<Value> run(const Session& session, const NamedValues& inputs, std::span<const Delivery> outputs,
                                const RunOptions& options);
  /// As `Session::run`, but all results are on the host. A GPU downloads them as a part of the run's own work.
  static std::vector<Value> run_to_host(const Session& session, const NamedValues& inputs,
                                        const std::vector<std::string>& outputs = {}, const RunOptions& options = {});

 private:
  static void deliver_all_on_host(ExecutionContext& context);
};

}  // namespace ferrule
