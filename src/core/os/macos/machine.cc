#include "core/os/machine.h"

#include <mach-o/dyld.h>
#include <sys/resource.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <array>
#include <climits>

#include "core/os/process.h"

namespace ferrule::os {
namespace {

// Some have 4 bytes and some 8, which on a little-endian machine comes to the same. An unknown one is 0.
int64_t system_number(const char* name) {
  int64_t number = 0;
  size_t size = sizeof(number);
  return sysctlbyname(name, &number, &size, nullptr, 0) == 0 ? number : 0;
}

}  // namespace

// Only the performance cores: every step of a run would wait for an efficiency core's part.
int allowed_cpus() {
  const int64_t fast = system_number("hw.perflevel0.logicalcpu");
  return static_cast<int>(fast > 0 ? fast : system_number("hw.logicalcpu"));
}

// Swap files are added as they are needed, so their present size says nothing.
InstalledMemory installed_memory() {
  const auto ram = static_cast<uint64_t>(system_number("hw.memsize"));
  return {ram, ram};
}

int64_t reported_level2_bytes() {
  return system_number("hw.perflevel0.l2cachesize") / std::max<int64_t>(1, system_number("hw.perflevel0.cpusperl2"));
}

ArmFeatures arm_features() {
  return {system_number("hw.optional.arm.FEAT_DotProd") != 0,
          system_number("hw.optional.arm.FEAT_I8MM") != 0 && system_number("hw.optional.arm.FEAT_BF16") != 0};
}

bool may_use_tiles() { return false; }

std::filesystem::path program_path() {
  std::array<char, PATH_MAX> name{};
  uint32_t size = name.size();
  std::error_code ignored;
  return _NSGetExecutablePath(name.data(), &size) == 0 ? std::filesystem::canonical(name.data(), ignored) : "";
}

}  // namespace ferrule::os

std::optional<int64_t> ferrule::peak_resident_bytes() {
  rusage usage{};
  return getrusage(RUSAGE_SELF, &usage) == 0 ? std::optional<int64_t>(usage.ru_maxrss) : std::nullopt;
}
