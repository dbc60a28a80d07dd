// Devices by name. The plug-ins are loaded from here, so that the layers below know none of them.
#pragma once

#include <optional>
#include <string>

#include "ferrule/device.h"

namespace ferrule {

/// Loads the plug-in of that name first, if it has not been tried.
std::optional<Device> find_device(std::string_view name);

/// As in "there is no device 'cuda' (the NVIDIA driver is not installed)".
std::string explain_absence(std::string_view name);

}  // namespace ferrule
