#pragma once

#include <cstdlib>
#include <vector>

#include "compiler/devices.h"
#include "cuda/gpu_driver.h"
#include "ferrule/options.h"
#include "simulated_gpu/simulated_gpu.h"

namespace ferrule {

/// A simulated GPU that has been added as a device.
struct AddedSimulation {
  explicit AddedSimulation(const std::string& name, const cuda::Simulation& settings = {}) {
    std::unique_ptr<cuda::SimulatedGpu> made = cuda::make_simulated_gpu();
    gpu = made.get();
    gpu->simulation = settings;
    if (const char* const folder = std::getenv("FERRULE_SIMULATED_COLLECTION")) gpu->simulation.collection = folder;
    device = cuda::add_gpu(name, std::move(made));
  }

  cuda::SimulatedGpu* gpu;
  Device device;
};

inline const AddedSimulation& simulation() {
  static const AddedSimulation kAdded("simulated");
  return kAdded;
}

inline Device simulated_gpu() { return simulation().device; }

/// One whose libraries refuse half of all forms.
inline Device refusing_gpu() {
  static const AddedSimulation kAdded("refusing", {.refused_share = 0.5});
  return kAdded.device;
}

/// The simulated ones, and the real one if it is there.
inline std::vector<Device> gpus() {
  const std::optional<Device> real = find_device("cuda");
  return real ? std::vector{simulated_gpu(), refusing_gpu(), *real} : std::vector{simulated_gpu(), refusing_gpu()};
}

/// Places on the device all that it can run, however small.
inline Options wholly_on(Device device) {
  return {.logger = {.threshold = device == refusing_gpu() ? Severity::kError : Severity::kWarning},
          .providers = {std::string(device.name())},
          .placement = {.least_bytes = 0}};
}

}  // namespace ferrule
