#pragma once

#include <string_view>

namespace ferrule {

/// Differs between any two versions of the library's source. CMake writes its definition.
std::string_view source_digest();

}  // namespace ferrule
