// What `ferrule devices --check` runs.
#pragma once

#include <functional>
#include <vector>

#include "ferrule/device.h"
#include "ferrule/logger.h"

namespace ferrule::cli {

struct DeviceCheck {
  std::string_view name;
  /// Returns the relative error of the device against the CPU.
  std::function<double(Device, const Logger&)> run;
  double tolerance = 1e-5;
};

/// The most basic come first, since after some errors of CUDA's every later call fails.
std::vector<DeviceCheck> device_checks();

}  // namespace ferrule::cli
