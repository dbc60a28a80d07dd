#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule {

/// XXH3's 64 bits, with no seed. It finds accidents, not forgeries.
uint64_t hash_of(std::string_view bytes);

}  // namespace ferrule
