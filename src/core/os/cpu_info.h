// What the operating system and the processor say about the CPUs and their memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace ferrule {

/// The CPUs that this process can keep busy: its affinity mask, capped by its cgroup's quota.
int available_cpus();

/// The most memory that this process could have: the machine's, capped by its cgroup's limit, and the swap space.
size_t available_memory();

/// The tightest limits on the cgroups (version 1 or 2) named in `membership`, and on their ancestors.
struct Cgroups {
  /// Rounded up.
  std::optional<int64_t> cpus() const;
  std::optional<int64_t> memory_bytes() const;

  std::filesystem::path membership = "/proc/self/cgroup";
  std::filesystem::path mount = "/sys/fs/cgroup";
};

/// The bytes of second-level cache of one core.
int64_t level2_cache_bytes();

/// Those with VNNI, BF16, AMX, dot products or I8MM differ from the one before only in their GEMM kernels.
enum class Isa : uint8_t {
  kBaseline,
  kAvx2,
  kAvx2Vnni,
  kAvx512,
  kAvx512Vnni,
  kAvx512Bf16,
  kAmx,
  kNeon,
  kNeonDot,
  kNeonI8mm
};

std::string_view to_string(Isa isa);

/// The instruction sets that this processor runs, from the lowest to the best. It asks the system for the use of AMX.
std::vector<Isa> supported_isas();

/// The best supported instruction set short of AMX, or the one that the environment variable FERRULE_ISA names.
Isa selected_isa();

}  // namespace ferrule
