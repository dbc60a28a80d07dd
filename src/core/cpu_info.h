// What the operating system and the processor say about the CPUs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace ferrule {

/// The CPUs that this process can keep busy: its affinity mask, capped by its cgroup's quota.
int available_cpus();

/// The tightest CPU quota, rounded up, on the cgroups (version 1 or 2) named in `membership` and their ancestors.
std::optional<int> cgroup_cpu_quota(const std::filesystem::path& membership = "/proc/self/cgroup",
                                    const std::filesystem::path& mount = "/sys/fs/cgroup");

/// The bytes of second-level cache of one core.
int64_t level2_cache_bytes();

/// Those with VNNI or dot products differ from the one before only in their integer kernels.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx2Vnni, kAvx512, kAvx512Vnni, kNeon, kNeonDot };

std::string_view to_string(Isa isa);

/// The instruction sets that this processor runs, from the lowest to the best.
std::vector<Isa> supported_isas();

/// The best supported instruction set, or the lower one that the environment variable FERRULE_ISA names.
Isa selected_isa();

}  // namespace ferrule
