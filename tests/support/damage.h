#pragma once

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "core/function_ref.h"
#include "ferrule/error.h"

namespace ferrule {

/// Gives `parse` every truncation of a valid file, and seeded mutations of it. It may succeed or throw an Error that
/// blames the file. Returns how many it refused.
inline int count_refusals_of_damaged(const std::string& valid, int mutations,
                                     FunctionRef<void(std::string_view)> parse) {
  int refusals = 0;
  const auto attempt = [&](std::string_view damaged) {
    // A buffer of the exact size lets a sanitizer see any read beyond its end.
    const std::vector<char> exact(damaged.begin(), damaged.end());
    try {
      parse({exact.data(), exact.size()});
    } catch (const Error& error) {
      EXPECT_NE(error.code(), ErrorCode::kInternal) << error.what();
      ++refusals;
    }
  };
  for (size_t size = 0; size < valid.size(); ++size) attempt(std::string_view(valid).substr(0, size));
  std::mt19937 random(1);
  for (int i = 0; i < mutations; ++i) {
    std::string damaged = valid;
    for (int changes = 1 + i % 3; changes > 0; --changes) {
      char& byte = damaged[random() % damaged.size()];
      byte = static_cast<char>(i % 2 == 0 ? random() : byte ^ (1U << (random() % 8)));
    }
    attempt(damaged);
  }
  return refusals;
}

}  // namespace ferrule
