#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "core/check.h"
#include "core/source_digest.h"
#include "cuda/gpu_driver.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPluginName = "libferrule_cuda.so";
constexpr const char* kPluginVariable = "FERRULE_CUDA_PLUGIN";

// Beside the program or library that this code is in, or in the lib folder of its installation.
fs::path find_plugin() {
  std::error_code ignored;
  std::vector<fs::path> folders;
  if (Dl_info info; dladdr(reinterpret_cast<void*>(&find_plugin), &info) != 0 && info.dli_fname[0] == '/')
    folders.push_back(fs::weakly_canonical(info.dli_fname, ignored).parent_path());
  if (const fs::path program = fs::read_symlink("/proc/self/exe", ignored); !program.empty())
    folders.push_back(program.parent_path());
  for (const fs::path& folder : folders) {
    for (const fs::path& path : {folder / kPluginName, folder.parent_path() / "lib" / kPluginName}) {
      if (fs::exists(path, ignored)) return path;
    }
  }
  fail(ErrorCode::kUnsupported,
       "the plug-in {} is not installed; build Ferrule with the CUDA toolkit, or name it in {}", kPluginName,
       kPluginVariable);
}

void* open_plugin() {
  const char* const named = secure_getenv(kPluginVariable);
  const fs::path path = named && *named ? fs::path(named) : find_plugin();
  // Asking first saves mapping NVIDIA's libraries, which are large, on every machine without a GPU.
  if (!(named && *named) && dlopen("libcuda.so.1", RTLD_LAZY) == nullptr)
    fail(ErrorCode::kUnsupported, "the NVIDIA driver is not installed");
  void* const plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) fail(ErrorCode::kUnsupported, "the plug-in cannot be loaded: {}", std::string(dlerror()));
  const auto digest = reinterpret_cast<const char* (*)()>(dlsym(plugin, cuda::kDigestSymbol));
  if (digest == nullptr || digest() != source_digest())
    fail(ErrorCode::kUnsupported, "{} is not the plug-in of this version of Ferrule", path.string());
  return plugin;
}

std::string add_cuda() {
  try {
    const auto open = reinterpret_cast<cuda::Gpu* (*)()>(dlsym(open_plugin(), cuda::kOpenSymbol));
    cuda::add_gpu(std::string(kCudaDevice), std::unique_ptr<cuda::Gpu>(open()));
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

const std::string& load_cuda() {
  static const std::string& absence = *new std::string(add_cuda());
  return absence;
}

}  // namespace ferrule
