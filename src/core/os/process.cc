#include "core/os/process.h"

#include <unistd.h>

#include <fstream>
#include <string>

namespace ferrule {

// The peak that getrusage gives would include that of the program which started this one.
std::optional<int64_t> peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kilobytes) return kilobytes * 1024;
  }
  return std::nullopt;
}

int64_t process_id() { return getpid(); }

bool is_standard_error_a_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace ferrule
