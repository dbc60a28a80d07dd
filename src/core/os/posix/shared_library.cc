#include "core/os/shared_library.h"

#include <dlfcn.h>

#include "core/check.h"
#include "core/os/machine.h"

namespace ferrule::os {

namespace fs = std::filesystem;

SharedLibrary::SharedLibrary(const fs::path& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(ErrorCode::kUnsupported, "the library cannot be loaded: {}", std::string(dlerror()));
}

bool SharedLibrary::can_be_loaded(const char* name) { return dlopen(name, RTLD_LAZY) != nullptr; }

SharedLibrary SharedLibrary::of_program() {
  SharedLibrary program;
  program.handle_ = dlopen(nullptr, RTLD_LAZY);
  return program;
}

void* SharedLibrary::symbol(const char* name) const { return dlsym(handle_, name); }

std::vector<fs::path> own_folders() {
  std::error_code ignored;
  std::vector<fs::path> folders;
  if (Dl_info info; dladdr(reinterpret_cast<void*>(&own_folders), &info) != 0 && info.dli_fname[0] == '/')
    folders.push_back(fs::weakly_canonical(info.dli_fname, ignored).parent_path());
  if (const fs::path program = program_path(); !program.empty()) folders.push_back(program.parent_path());
  return folders;
}

}  // namespace ferrule::os
