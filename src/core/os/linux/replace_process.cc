#include "core/os/replace_process.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/check.h"

namespace ferrule::os {

void replace_process(std::vector<std::string> command, const char* variable, const std::string& entry) {
  check(entry.find(':') == std::string::npos, "{} cannot hold '{}', which has a colon", variable, entry);
  const char* const others = std::getenv(variable);
  setenv(variable, (others && *others ? entry + ":" + others : entry).c_str(), /*replace=*/1);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  execvp(command.at(0).c_str(), arguments.data());
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorCode::kFile, "cannot run '{}': {}", command[0], reason);
}

}  // namespace ferrule::os
