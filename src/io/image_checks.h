#pragma once

#include <string_view>

namespace ferrule {

/// Refuses the damaged pictures that stb would take on trust. A file of another format passes.
void require_sound_image(std::string_view file);

}  // namespace ferrule
