#include "cuda/load_plugin.h"

#include <filesystem>

#include "core/check.h"
#include "core/function_ref.h"
#include "core/os/paths.h"
#include "core/os/process.h"
#include "core/os/shared_library.h"
#include "core/parse.h"
#include "core/source_digest.h"
#include "cuda/gpu.h"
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

// Returns the message of what `action` throws, or nothing.
std::string failure_of(FunctionRef<void()> action) {
  try {
    action();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::vector<std::string> add_gpus() {
  std::vector<std::string> absences;
  const std::string absence_of_all = failure_of([&] {
    const os::SharedLibrary plugin = open_plugin();
    auto* const open = plugin.function<cuda::Gpu*(int)>(cuda::kOpenSymbol);
    for (int ordinal = 0, count = plugin.function<int()>(cuda::kCountSymbol)(); ordinal < count; ++ordinal)
      absences.push_back(
          failure_of([&] { cuda::add_gpu(cuda_name(ordinal), std::unique_ptr<cuda::Gpu>(open(ordinal))); }));
  });
  return absences.empty() ? std::vector{absence_of_all} : absences;
}

}  // namespace

std::string cuda_name(int ordinal) { return ordinal == 0 ? "cuda" : format_text("cuda:{}", ordinal); }

std::optional<int> cuda_ordinal(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == cuda_name(0)) return 0;
  return name.starts_with(kPrefix) ? parse_whole<int>(name.substr(kPrefix.size())) : std::nullopt;
}

std::span<const std::string> load_cuda() {
  static const auto& absences = *new std::vector(add_gpus());
  return absences;
}

std::string cuda_absence(int ordinal) {
  const std::span<const std::string> absences = load_cuda();
  if (ordinal >= 0 && ordinal < std::ssize(absences)) return absences[ordinal];
  if (absences.size() == 1 && !absences[0].empty()) return absences[0];
  return format_text("the GPUs are numbered from 0 to {}", absences.size() - 1);
}

}  // namespace ferrule
