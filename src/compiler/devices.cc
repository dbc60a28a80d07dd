#include "compiler/devices.h"

#include <algorithm>

#include "core/check.h"
#include "core/device_driver.h"
#include "cuda/load_plugin.h"

namespace ferrule {

std::optional<Device> find_device(std::string_view name) {
  const std::optional<int> ordinal = cuda_ordinal(name);
  if (ordinal) load_cuda();
  const std::string usual_name = ordinal ? cuda_name(*ordinal) : std::string(name);
  const std::vector<Device> devices = DeviceDriver::added();
  const auto found = std::ranges::find(devices, usual_name, &Device::name);
  return found == devices.end() ? std::nullopt : std::optional(*found);
}

std::string explain_absence(std::string_view name) {
  const std::optional<int> ordinal = cuda_ordinal(name);
  return format_text("there is no device '{}'{}", name, ordinal ? " (" + cuda_absence(*ordinal) + ")" : "");
}

Device::Device(std::string_view name) {
  const std::optional<Device> found = find_device(name);
  if (!found) {
    fail(ErrorCode::kUnsupported, "{}; the devices are: {}", explain_absence(name),
         join(available_devices(), ", ", [](Device device) { return device.name(); }));
  }
  *this = *found;
}

std::vector<Device> available_devices() {
  load_cuda();
  return DeviceDriver::added();
}

}  // namespace ferrule
