#include "core/os/machine.h"

#include <bit>
#include <vector>

#include "core/os/windows/api.h"

namespace ferrule::os {

// A process that spans several groups of 64 CPUs has no mask.
int allowed_cpus() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) && own != 0) return std::popcount(own);
  return static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

InstalledMemory installed_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof(status);
  if (!GlobalMemoryStatusEx(&status)) return {};
  // The limit of the page file includes the RAM.
  return {status.ullTotalPhys,
          status.ullTotalPageFile > status.ullTotalPhys ? status.ullTotalPageFile - status.ullTotalPhys : 0};
}

int64_t reported_level2_bytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 0;
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return 0;
}

// A thread is given the tiles when it first uses them, if the system has enabled their state.
bool may_use_tiles() {
  constexpr DWORD64 kTileState = DWORD64{3} << 17;
  return (GetEnabledXStateFeatures() & kTileState) == kTileState;
}

}  // namespace ferrule::os
