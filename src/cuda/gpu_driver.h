#pragma once

#include <memory>
#include <string>

#include "ferrule/device.h"

namespace ferrule::cuda {

class Gpu;

/// Makes a GPU known as a device.
Device add_gpu(std::string name, std::unique_ptr<Gpu> gpu);

/// For memory that is not the device's own to free. A bad index is left for its stream to report.
void wait_for_all_streams(Device gpu);
/// Waits also for the work of other libraries.
void wait_for_device(Device gpu);

}  // namespace ferrule::cuda
