#include "core/os/process.h"

#include <cstdlib>

#include "core/os/windows/api.h"

// It needs the declarations above.
#include <psapi.h>

namespace ferrule {

std::optional<int64_t> peak_resident_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  if (!K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof(counters))) return std::nullopt;
  return static_cast<int64_t>(counters.PeakWorkingSetSize);
}

int64_t process_id() { return GetCurrentProcessId(); }

bool is_standard_error_a_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) != 0;
}

// The console outlives the program, so it gets its own code page back.
void use_utf8_in_terminal() {
  static const UINT original = GetConsoleOutputCP();
  if (!SetConsoleOutputCP(CP_UTF8)) return;
  std::atexit([] { SetConsoleOutputCP(original); });
}

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_s(&local, &now);
  return local;
}

std::filesystem::path trusted_path_in(const char* variable) {
  const wchar_t* const value = _wgetenv(std::filesystem::path(variable).c_str());
  return value ? value : L"";
}

}  // namespace ferrule
