#pragma once

#include <string_view>
#include <vector>

#include "ferrule/export.h"

namespace ferrule {

class DeviceDriver;

/// Where memory lives and kernels run.
class FERRULE_API Device {
 public:
  /// The CPU.
  Device() = default;
  /// The device of that name, such as "cpu". Throws kUnsupported if this machine or this build lacks it.
  explicit Device(std::string_view name);

  std::string_view name() const;
  bool is_cpu() const { return driver_ == nullptr; }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  friend class DeviceDriver;

  DeviceDriver* driver_ = nullptr;
};

/// The devices that can be used, the CPU first.
FERRULE_API std::vector<Device> available_devices();

}  // namespace ferrule
