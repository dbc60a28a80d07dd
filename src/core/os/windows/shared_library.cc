#include "core/os/shared_library.h"

#include "core/check.h"
#include "core/os/paths.h"
#include "core/os/windows/api.h"

namespace ferrule::os {
namespace {

// A library that is named by its whole path finds those that it needs beside it.
HMODULE load(const std::filesystem::path& path) {
  std::filesystem::path native = path;
  return LoadLibraryExW(native.make_preferred().c_str(), nullptr,
                        path.is_absolute() ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
}

std::filesystem::path folder_of(HMODULE module) {
  constexpr DWORD kLongestPath = 32768;
  std::wstring name(kLongestPath, L'\0');
  name.resize(GetModuleFileNameW(module, name.data(), kLongestPath));
  return std::filesystem::path(name).parent_path();
}

}  // namespace

SharedLibrary::SharedLibrary(const std::filesystem::path& path) : handle_(load(path)) {
  if (handle_ != nullptr) return;
  const std::string reason = std::system_category().message(last_error());
  fail(ErrorCode::kUnsupported, "the library cannot be loaded: {}: {}", path_text(path), reason);
}

bool SharedLibrary::can_be_loaded(const char* name) { return load(name) != nullptr; }

SharedLibrary SharedLibrary::of_program() {
  SharedLibrary program;
  program.handle_ = GetModuleHandleW(nullptr);
  return program;
}

void* SharedLibrary::symbol(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

std::vector<std::filesystem::path> own_folders() {
  HMODULE own = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     reinterpret_cast<LPCWSTR>(&own_folders), &own);
  return {folder_of(own), folder_of(nullptr)};
}

}  // namespace ferrule::os
