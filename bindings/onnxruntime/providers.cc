// Execution providers: the CPU's, and CUDA's with its options.
#include "compiler/devices.h"
#include "core/parse.h"
#include "objects.h"
#include "session/config_entries.h"

namespace ferrule::ort {
namespace {

constexpr std::string_view kStreamKey = "user_compute_stream";

/// As callers lay it out. Fields that only tune the original follow these.
struct CudaOptions {
  int device_id;
  int convolution_search;
  size_t memory_limit;
  int arena_extend_strategy;
  int copies_in_default_stream;
  int has_user_compute_stream;
  void* user_compute_stream;
};

std::string text_of(const void* address) { return std::to_string(reinterpret_cast<uintptr_t>(address)); }

void update(Entries& entries, const char* const* keys, const char* const* values, size_t count) {
  for (size_t i = 0; i < count; ++i) entries[not_null(not_null(keys)[i])] = not_null(not_null(values)[i]);
}

void add_cuda_option_slots(Table& table) {
  table.add("CreateCUDAProviderOptions", [] { return std::make_unique<Entries>(); });
  table.add_release<Entries>("ReleaseCUDAProviderOptions");
  table.add("UpdateCUDAProviderOptions", [](Entries& entries, const char* const* keys, const char* const* values,
                                            size_t count) { update(entries, keys, values, count); });
  table.add("UpdateCUDAProviderOptionsWithValue", [](Entries& entries, std::string_view key, void* value) {
    require(key == kStreamKey, "only user_compute_stream is set by its value");
    entries["has_user_compute_stream"] = "1";
    entries[std::string(key)] = text_of(value);
  });
  table.add("GetCUDAProviderOptionsByName", [](const Entries& entries, std::string_view key) {
    require(key == kStreamKey, "only user_compute_stream is read by its name");
    const auto found = entries.find(key);
    return reinterpret_cast<void*>(found == entries.end() ? 0 : parse_whole<uintptr_t>(found->second).value_or(0));
  });
  table.add("GetCUDAProviderOptionsAsString", [](const Entries& entries, Allocator& allocator) {
    return allocator.copy(join(entries, ";", [](const auto& entry) { return entry.first + "=" + entry.second; }));
  });
}

}  // namespace

void append_cuda_provider(SessionOptions& options, Entries entries) {
  Options trial{.logger = {Severity::kFatal}, .providers = {"cuda"}};
  apply_cuda_options(trial, entries);
  if (!find_device(trial.providers[0])) throw Status(kFail, explain_absence(trial.providers[0]));
  options.cuda = std::move(entries);
}

void add_provider_slots(Table& table) {
  add_cuda_option_slots(table);
  table.add("GetAvailableProviders", [](const char* const*& names, int& count) {
    static constexpr std::array kNames{"CUDAExecutionProvider", "CPUExecutionProvider"};
    count = available_devices().size() > 1 ? 2 : 1;
    names = std::span(kNames).last(count).data();
  });
  table.add("SessionOptionsAppendExecutionProvider",
            [](SessionOptions& options, std::string_view name, const char* const* keys, const char* const* values,
               size_t count) {
              if (name != "CUDA" && name != "CUDAExecutionProvider") return require_cpu_provider(name);
              Entries entries;
              update(entries, keys, values, count);
              append_cuda_provider(options, std::move(entries));
            });
  table.add("SessionOptionsAppendExecutionProvider_CUDA", [](SessionOptions& options, const CudaOptions& cuda) {
    Entries entries{{"device_id", std::to_string(cuda.device_id)}};
    // C's callers zero the struct, and mean no limit by that.
    if (cuda.memory_limit > 0) entries["gpu_mem_limit"] = std::to_string(cuda.memory_limit);
    if (cuda.has_user_compute_stream != 0)
      entries.insert({{"has_user_compute_stream", "1"}, {std::string(kStreamKey), text_of(cuda.user_compute_stream)}});
    append_cuda_provider(options, std::move(entries));
  });
  table.add("SessionOptionsAppendExecutionProvider_CUDA_V2",
            [](SessionOptions& options, const Entries& entries) { append_cuda_provider(options, entries); });
}

}  // namespace ferrule::ort
