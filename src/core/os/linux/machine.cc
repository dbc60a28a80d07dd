#include "core/os/machine.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <thread>

#include "core/os/process.h"

namespace ferrule::os {

int allowed_cpus() {
  std::array<cpu_set_t, 8> mask{};  // One set stops at 1,024 CPUs.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) == 0) return CPU_COUNT_S(sizeof(mask), mask.data());
  return static_cast<int>(std::thread::hardware_concurrency());
}

InstalledMemory installed_memory() {
  struct sysinfo info{};
  if (sysinfo(&info) != 0) return {};
  return {info.totalram * info.mem_unit, info.totalswap * info.mem_unit};
}

int64_t reported_level2_bytes() { return sysconf(_SC_LEVEL2_CACHE_SIZE); }

#ifdef __aarch64__
ArmFeatures arm_features() {
  constexpr uint64_t kMatrices = (1U << 13) | (1U << 14);  // HWCAP2_I8MM and HWCAP2_BF16, which older headers lack.
  return {(getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, (getauxval(AT_HWCAP2) & kMatrices) == kMatrices};
}
#endif

// Linux refuses before version 5.16, and if a thread has a signal stack that is too small for the tiles.
bool may_use_tiles() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const bool is_permitted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_permitted;
#else
  return false;
#endif
}

std::filesystem::path program_path() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

}  // namespace ferrule::os

// The peak that getrusage gives would include that of the program which started this one.
std::optional<int64_t> ferrule::peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kilobytes) return kilobytes * 1024;
  }
  return std::nullopt;
}
