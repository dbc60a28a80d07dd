#include "compiler/matmul_precision.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/check.h"

namespace ferrule {

MatmulPrecision matmul_precision_named(std::string_view name, std::string_view what) {
  constexpr std::array<std::string_view, 3> kNames{"highest", "high", "medium"};
  const auto* const found = std::ranges::find(kNames, name);
  check(found != kNames.end(), "{} is '{}', but must be one of: {}", what, name, join(kNames, ", "));
  return static_cast<MatmulPrecision>(found - kNames.begin());
}

std::optional<MatmulPrecision> chosen_matmul_precision(const Options& options) {
  if (options.matmul_precision) return options.matmul_precision;
  constexpr const char* kVariable = "FERRULE_MATMUL_PRECISION";
  const char* const name = std::getenv(kVariable);
  if (name == nullptr || *name == '\0') return std::nullopt;
  return matmul_precision_named(name, kVariable);
}

}  // namespace ferrule
