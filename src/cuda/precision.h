// In which types a GPU multiplies and stores floats. A plan's values are float32 whatever the model says, and this
// decides where they lie in 16 bits instead:
//
// - where the model declares them so;
// - where all that read them would round them first;
// - between convolutions that multiply in 16 bits, since cuDNN writes the type that it reads.
#pragma once

#include "backend/backend.h"
#include "backend/node_group.h"
#include "cuda/library_calls.h"

namespace ferrule::cuda {

struct Settings {
  Device device;
  MatmulPrecisions precisions;
  bool mixed_precision = false;
  bool is_trial = false;  ///< It is only asked whether there is a kernel, so nothing is uploaded.
};

/// How a node's GEMMs multiply.
struct GemmPrecision {
  /// Of a GEMM or a convolution, fused or not. For any other node the operands stay float32.
  GemmPrecision(const Node& node, const Settings& settings);

  DataType operands = DataType::kFloat32;
  TensorCores tensor_cores = TensorCores::kNone;
  bool is_declared = false;  ///< Whether the model itself has the operands in that type.
};

/// Has a kernel that can read and write floats of any storage do so. It finds the storage as the type of its outputs.
/// All nodes must have been placed.
std::unique_ptr<Kernel> with_storage(const Node& node, const Settings& settings, std::unique_ptr<Kernel> kernel);

}  // namespace ferrule::cuda
