#pragma once

#include "core/device_driver.h"
#include "core/optimizer_step.h"

namespace ferrule {

/// What an Accelerator may also be. For one that is not, optimizers take their steps on the host.
class OptimizingDevice {
 public:
  virtual ~OptimizingDevice() = default;

  /// Queues a step on floats in the device's memory.
  virtual void optimize(Queue& queue, const OptimizerStep& step) = 0;
};

}  // namespace ferrule
