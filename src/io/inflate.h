#pragma once

#include <cstdint>
#include <string_view>

#include "core/function_ref.h"

namespace ferrule {

enum class DeflateWrapper : uint8_t { kNone, kGzip };

/// Streams the deflated data at the start of `input` to `take`, a small piece at a time. Returns what follows it.
std::string_view inflate_stream(std::string_view input, DeflateWrapper wrapper,
                                FunctionRef<void(std::string_view)> take);

}  // namespace ferrule
