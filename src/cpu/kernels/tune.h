#pragma once
#include <cstdint>
#include <cstdlib>
namespace ferrule::cpu {
inline int64_t tune(const char* name, int64_t fallback) {
  const char* value = std::getenv(name);
  return value ? std::atol(value) : fallback;
}
}  // namespace ferrule::cpu
