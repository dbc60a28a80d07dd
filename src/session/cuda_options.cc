#include <algorithm>
#include <array>

#include "core/check.h"
#include "core/parse.h"
#include "cuda/load_plugin.h"
#include "session/config_entries.h"

namespace ferrule {
namespace {

// They choose among the original's own algorithms and arenas, and change no result.
constexpr auto kCudaTuningKeys = std::to_array<std::string_view>(
    {"arena_extend_strategy", "cudnn_conv1d_pad_to_nc1d", "cudnn_conv_algo_search", "cudnn_conv_use_max_workspace",
     "do_copy_in_default_stream", "enable_cuda_graph", "enable_skip_layer_norm_strict_mode", "fuse_conv_bias",
     "prefer_nhwc", "sdpa_kernel", "tunable_op_enable", "tunable_op_max_tuning_duration_ms", "tunable_op_tuning_enable",
     "use_ep_level_unified_stream"});
constexpr auto kObeyedCudaKeys = std::to_array<std::string_view>(
    {"device_id", "gpu_mem_limit", "has_user_compute_stream", "use_tf32", "user_compute_stream"});

}  // namespace

void apply_cuda_options(Options& options, const std::map<std::string, std::string, std::less<>>& entries) {
  const auto number = [&](std::string_view key, uint64_t usual, uint64_t most = UINT64_MAX) {
    const auto found = entries.find(key);
    if (found == entries.end()) return usual;
    const std::string& text = found->second;
    const std::optional<uint64_t> value = text == "True" || text == "true"     ? 1
                                          : text == "False" || text == "false" ? 0
                                                                               : parse_whole<uint64_t>(text);
    check(value && *value <= most, "the CUDA provider's option '{}' cannot be '{}'", key, text);
    return value.value_or(0);
  };
  const std::string device = cuda_name(static_cast<int>(number("device_id", 0, INT32_MAX)));
  std::ranges::replace(options.providers, cuda_name(0), device);
  if (entries.contains("use_tf32")) options.allow_tf32 = number("use_tf32", 0) != 0;
  if (const uint64_t limit = number("gpu_mem_limit", SIZE_MAX); limit < options.memory_limit.value_or(SIZE_MAX))
    options.memory_limit = limit;
  // Null is the legacy stream, if the other key says so.
  if (const uint64_t handle = number("user_compute_stream", 0);
      handle != 0 || number("has_user_compute_stream", 0) != 0)
    options.compute_stream = Stream::from_native(Device(device), reinterpret_cast<void*>(handle));
  for (const auto& [key, value] : entries) {
    if (std::ranges::count(kCudaTuningKeys, key) + std::ranges::count(kObeyedCudaKeys, key) == 0 && value != "0")
      options.logger.log(Severity::kWarning, format_text("the CUDA provider's option '{}' is not obeyed", key));
  }
}

}  // namespace ferrule
