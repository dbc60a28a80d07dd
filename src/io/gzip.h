#pragma once

#include <string>

namespace ferrule {

/// A gzip file may expand to this many times its size, or to `kGzipBytesAlwaysAllowed` if that is more. Data sets
/// expand about tenfold, and a file that was made to fill the memory a thousandfold.
inline constexpr size_t kMostGzipExpansion = 100;
inline constexpr size_t kGzipBytesAlwaysAllowed = size_t{64} << 20;

/// What all the members of a gzip file hold. Any other bytes are returned as they are.
std::string gunzipped(std::string bytes);

}  // namespace ferrule
