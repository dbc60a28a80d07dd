#pragma once

#include <string>
#include <vector>

namespace ferrule::os {

/// Only Linux has it. Goes on as another program, which is looked for on the PATH, with `entry` put first in one of the
/// environment's lists. Throws kFile if it cannot be started.
[[noreturn]] void replace_process(std::vector<std::string> command, const char* variable, const std::string& entry);

}  // namespace ferrule::os
