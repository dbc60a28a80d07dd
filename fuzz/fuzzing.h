// What the libFuzzer targets share.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/function_ref.h"
#include "ferrule/error.h"

/// Each target defines this for libFuzzer to call.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace ferrule::fuzz {

inline std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Bad input may be refused. An internal error, or an exception of another kind, escapes and is a finding.
inline void attempt(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
  }
}

}  // namespace ferrule::fuzz
