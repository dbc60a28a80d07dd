#pragma once

#include <vector>

#include "compiler/devices.h"
#include "cuda/gpu_driver.h"
#include "cuda/load_plugin.h"
#include "ferrule/options.h"
#include "simulated_gpu/simulated_gpu.h"

namespace ferrule {

inline Device simulated_gpu() {
  static const Device kDevice = cuda::add_gpu("simulated", cuda::make_simulated_gpu());
  return kDevice;
}

/// The simulated one, and the real one if it is there.
inline std::vector<Device> gpus() {
  const std::optional<Device> real = find_device(kCudaDevice);
  return real ? std::vector{simulated_gpu(), *real} : std::vector{simulated_gpu()};
}

/// Places on the device all that it can run, however small.
inline Options wholly_on(Device device) {
  return {.providers = {std::string(device.name())}, .placement = {.least_bytes = 0}};
}

}  // namespace ferrule
