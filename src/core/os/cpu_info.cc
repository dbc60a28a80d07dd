#include "core/os/cpu_info.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "core/check.h"
#include "core/integer_math.h"
#include "core/os/machine.h"

namespace ferrule {
namespace {

constexpr auto kIsaNames = std::to_array<std::string_view>(
    {"baseline", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx", "neon", "neon_dot", "neon_i8mm"});

// "No limit" is "max" in version 2, which does not read as a number, and -1 or a huge number in version 1.
std::optional<int64_t> cpus_of(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_div(quota, period);
}

std::optional<int64_t> memory_of(const std::filesystem::path& group) {
  int64_t bytes = 0;
  if (!(std::ifstream(group / "memory.max") >> bytes)) std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

std::optional<int64_t> tightest(const Cgroups& cgroups, std::string_view controller,
                                std::optional<int64_t> (*limit_of)(const std::filesystem::path&)) {
  std::optional<int64_t> least;
  std::ifstream lines(cgroups.membership);
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group)) {
    if (!controllers.empty() && ("," + controllers + ",").find(format_text(",{},", controller)) == std::string::npos)
      continue;
    for (auto path = std::filesystem::path(group).relative_path();; path = path.parent_path()) {
      if (const auto limit = limit_of(cgroups.mount / controllers / path))
        least = std::min(*limit, least.value_or(*limit));
      if (path.empty()) break;
    }
  }
  return least;
}

std::vector<Isa> vector_isas() {
  std::vector<Isa> isas{Isa::kBaseline};
#if defined(__x86_64__)
  const auto has = [](auto... features) { return (static_cast<bool>(features) && ...); };
  if (!has(__builtin_cpu_supports("avx2"), __builtin_cpu_supports("fma"), __builtin_cpu_supports("bmi2"))) return isas;
  isas.push_back(Isa::kAvx2);
  if (has(__builtin_cpu_supports("avxvnni"))) isas.push_back(Isa::kAvx2Vnni);
  if (has(__builtin_cpu_supports("avx512f"), __builtin_cpu_supports("avx512bw"), __builtin_cpu_supports("avx512cd"),
          __builtin_cpu_supports("avx512dq"), __builtin_cpu_supports("avx512vl"))) {
    isas.push_back(Isa::kAvx512);
    if (has(__builtin_cpu_supports("avx512vnni"))) isas.push_back(Isa::kAvx512Vnni);
    if (has(__builtin_cpu_supports("avx512vnni"), __builtin_cpu_supports("avx512bf16")))
      isas.push_back(Isa::kAvx512Bf16);
  }
#elif defined(__aarch64__)
  isas.push_back(Isa::kNeon);
  const os::ArmFeatures features = os::arm_features();
  if (!features.has_dot_products) return isas;
  isas.push_back(Isa::kNeonDot);
  if (features.has_matrix_products) isas.push_back(Isa::kNeonI8mm);
#endif
  return isas;
}

#if defined(__x86_64__)
bool has_amx() {
  return vector_isas().back() == Isa::kAvx512Bf16 && __builtin_cpu_supports("amx-tile") != 0 &&
         __builtin_cpu_supports("amx-bf16") != 0 && __builtin_cpu_supports("amx-int8") != 0;
}
#else
bool has_amx() { return false; }
#endif

}  // namespace

std::optional<int64_t> Cgroups::cpus() const { return tightest(*this, "cpu", cpus_of); }

std::optional<int64_t> Cgroups::memory_bytes() const { return tightest(*this, "memory", memory_of); }

size_t available_memory() {
  static const size_t bytes = []() -> size_t {
    const auto [ram, swap] = os::installed_memory();
    if (ram == 0) return SIZE_MAX / 2;
    return std::min<uint64_t>(ram, Cgroups().memory_bytes().value_or(INT64_MAX)) + swap;
  }();
  return bytes;
}

int available_cpus() {
  static const std::optional<int64_t> quota = Cgroups().cpus();
  const int cpus = std::max(os::allowed_cpus(), 1);
  return static_cast<int>(std::min<int64_t>(cpus, quota.value_or(cpus)));
}

int64_t level2_cache_bytes() {
  constexpr int64_t kTypical = int64_t{512} << 10;
  static const int64_t reported = os::reported_level2_bytes();
  return reported > 0 ? std::clamp(reported, kTypical / 2, kTypical * 4) : kTypical;
}

std::string_view to_string(Isa isa) { return kIsaNames.at(static_cast<size_t>(isa)); }

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = vector_isas();
  if (has_amx() && os::may_use_tiles()) isas.push_back(Isa::kAmx);
  return isas;
}

Isa selected_isa() {
  const char* forced = std::getenv("FERRULE_ISA");
  if (forced == nullptr || *forced == '\0') return vector_isas().back();
  if (forced == to_string(Isa::kAmx) && has_amx()) return supported_isas().back();
  const std::vector<Isa> isas = vector_isas();
  const auto found = std::ranges::find_if(isas, [&](Isa isa) { return to_string(isa) == forced; });
  if (found == isas.end()) {
    fail(ErrorCode::kUnsupported, "FERRULE_ISA is '{}', but this processor runs only: {}", forced,
         join(supported_isas(), ", "));
  }
  return *found;
}

}  // namespace ferrule
