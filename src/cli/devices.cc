#include <cstdio>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/device_checks.h"
#include "cli/print.h"
#include "cli/stopwatch.h"
#include "compiler/devices.h"
#include "core/device_driver.h"
#include "cuda/load_plugin.h"
#include "ferrule/version.h"

namespace ferrule::cli {
namespace {

Json outcome_of(const DeviceCheck& check, Device device) {
  std::vector<std::string> notes;
  const Logger logger{Severity::kInfo, [&](Severity, std::string_view message) { notes.emplace_back(message); }};
  Json outcome{{"name", check.name}, {"passed", false}};
  const Stopwatch checking;
  try {
    const double error = check.run(device, logger);
    outcome["error"] = error;
    outcome["passed"] = error <= check.tolerance;
    if (!(error <= check.tolerance))
      notes.push_back(format_text("the result is off by {:.2g}, where {:.2g} is allowed", error, check.tolerance));
  } catch (const std::exception& failure) {
    notes.emplace_back(failure.what());
  }
  outcome["seconds"] = checking.seconds();
  outcome["notes"] = notes;
  return outcome;
}

void print_outcome(const Json& outcome) {
  print_line("  {:<8}{:<48}{:6.2f} s", outcome["passed"].get<bool>() ? "ok" : "FAILED",
             outcome["name"].get<std::string>(), outcome["seconds"].get<double>());
  for (const Json& note : outcome["notes"]) print_line("          {}", note.get<std::string>());
  std::fflush(stdout);  // The next one may hang.
}

}  // namespace

int check_devices(const CommonOptions& common) {
  const std::vector<Device> devices = available_devices();
  if (devices.size() == 1) fail(ErrorCode::kUnsupported, "nothing can be checked: {}", explain_absence(cuda_name(0)));
  Json report{{"version", version()}, {"devices", Json::array()}};
  if (!common.json) print_line("ferrule {}", version());
  int failures = 0;
  for (const Device device : devices) {
    const std::string description = DeviceDriver::of(device).description();
    Json checks = Json::array();
    if (!common.json) print_line("{:<8}{}", device.name(), description);
    for (const DeviceCheck& check : device.is_cpu() ? std::vector<DeviceCheck>() : device_checks()) {
      const Json& outcome = checks.emplace_back(outcome_of(check, device));
      failures += outcome["passed"].get<bool>() ? 0 : 1;
      if (!common.json) print_outcome(outcome);
    }
    report["devices"].push_back({{"name", device.name()}, {"description", description}, {"checks", checks}});
  }
  if (common.json) {
    print_json(report);
  } else {
    print_line("{}", failures == 0 ? "All checks have passed." : format_text("{} checks have failed.", failures));
  }
  return failures == 0 ? 0 : 1;
}

int list_devices(const CommonOptions& common) {
  Json report = Json::array();
  const auto add = [&](std::string_view name, bool is_available, const std::string& description) {
    report.push_back({{"name", name}, {"available", is_available}, {"description", description}});
    if (!common.json) print_line("{:<8}{}{}", name, is_available ? "" : "absent: ", description);
  };
  for (const Device device : available_devices()) add(device.name(), true, DeviceDriver::of(device).description());
  for (int ordinal = 0; ordinal < std::ssize(load_cuda()); ++ordinal) {
    if (!load_cuda()[ordinal].empty()) add(cuda_name(ordinal), false, load_cuda()[ordinal]);
  }
  if (common.json) print_json(report);
  return 0;
}

}  // namespace ferrule::cli
