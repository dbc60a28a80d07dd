#pragma once

#include <string>
#include <string_view>

namespace ferrule {

inline constexpr std::string_view kCudaDevice = "cuda";

/// Tries, once, to add that device. Returns why it is absent, or nothing.
const std::string& load_cuda();

}  // namespace ferrule
