#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "core/device_driver.h"
#include "cuda/load_plugin.h"

namespace ferrule::cli {

int list_devices(const CommonOptions& common) {
  Json report = Json::array();
  const auto add = [&](std::string_view name, bool is_available, const std::string& description) {
    report.push_back({{"name", name}, {"available", is_available}, {"description", description}});
    if (!common.json) print_line("{:<6}{}{}", name, is_available ? "" : "absent: ", description);
  };
  for (const Device device : available_devices()) add(device.name(), true, DeviceDriver::of(device).description());
  if (!load_cuda().empty()) add(kCudaDevice, false, load_cuda());
  if (common.json) print_json(report);
  return 0;
}

}  // namespace ferrule::cli
