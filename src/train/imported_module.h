#pragma once

#include "ferrule/nn.h"

namespace ferrule::nn {

/// For bindings, whose modules hold the parameters themselves.
struct ImportedModuleInternals {
  /// The tensors that `run` reads in place of the parameters, in their order.
  static void set_parameters(ImportedModule& module, const Tensors& tensors);
};

}  // namespace ferrule::nn
