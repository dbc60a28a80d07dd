#include "core/os/process.h"

#include <unistd.h>

#include <cstdlib>

namespace ferrule {

int64_t process_id() { return getpid(); }

bool is_standard_error_a_terminal() { return isatty(STDERR_FILENO) != 0; }

void use_utf8_in_terminal() {}

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return local;
}

std::filesystem::path trusted_path_in(const char* variable) {
#ifdef __APPLE__
  const char* const value = issetugid() != 0 ? nullptr : std::getenv(variable);
#else
  const char* const value = secure_getenv(variable);
#endif
  return value ? value : "";
}

}  // namespace ferrule
