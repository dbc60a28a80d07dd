#include "cuda/load_plugin.h"

#include <filesystem>

#include "core/check.h"
#include "core/os/paths.h"
#include "core/os/process.h"
#include "core/os/shared_library.h"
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
  for (const fs::path& folder : os::own_folders()) {
    for (const fs::path& path : {folder / kPluginName, folder.parent_path() / "lib" / kPluginName}) {
      if (fs::exists(path, ignored)) return path;
    }
  }
  fail(ErrorCode::kUnsupported,
       "the plug-in {} is not installed; build Ferrule with the CUDA toolkit, or name it in {}", kPluginName,
       kPluginVariable);
}

os::SharedLibrary open_plugin() {
  const fs::path named = trusted_path_in(kPluginVariable);
  const fs::path path = named.empty() ? find_plugin() : named;
  // Asking first saves mapping NVIDIA's libraries, which are large, on every machine without a GPU.
  if (named.empty() && !os::SharedLibrary::can_be_loaded("libcuda.so.1"))
    fail(ErrorCode::kUnsupported, "the NVIDIA driver is not installed");
  const os::SharedLibrary plugin(path);
  auto* const digest = plugin.function<const char*()>(cuda::kDigestSymbol);
  if (digest == nullptr || digest() != source_digest())
    fail(ErrorCode::kUnsupported, "{} is not the plug-in of this version of Ferrule", path_text(path));
  return plugin;
}

std::string add_cuda() {
  try {
    auto* const open = open_plugin().function<cuda::Gpu*()>(cuda::kOpenSymbol);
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
