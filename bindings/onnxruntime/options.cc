// Environments, and the options of sessions and of runs.
#include "core/os/paths.h"
#include "objects.h"

namespace ferrule::ort {
namespace {

void set_entry(Entries& entries, std::string_view key, std::string_view value) {
  require(!key.empty(), "the key of an entry is empty");
  entries[std::string(key)] = value;
}

using LogFunction = decltype(LogTarget::function);

int checked_severity(int severity) {
  require(severity >= -1 && severity <= 4, "a log severity must be from 0 to 4");
  return severity;
}

std::unique_ptr<Environment> make_environment(LogFunction function, void* context, int severity, const char* id,
                                              ThreadingOptions threads = {}) {
  return std::make_unique<Environment>(LogTarget{function, context, id ? id : "", checked_severity(severity)}, threads);
}

const char* optimization_name(int level) {
  switch (level) {
    case 0: return "none";
    case 1: return "basic";
    case 2:
    case 3: return "extended";
    case 99: return "all";
    default: throw Status(kInvalidArgument, "there is no graph optimization level " + std::to_string(level));
  }
}

void add_environment_slots(Table& table) {
  table.add("CreateEnv", [](int severity, const char* id) { return make_environment(nullptr, nullptr, severity, id); });
  table.add("CreateEnvWithCustomLogger", [](LogFunction function, void* context, int severity, const char* id) {
    return make_environment(function, context, severity, id);
  });
  table.add("CreateEnvWithGlobalThreadPools", [](int severity, const char* id, const ThreadingOptions& threads) {
    return make_environment(nullptr, nullptr, severity, id, threads);
  });
  table.add("CreateEnvWithCustomLoggerAndGlobalThreadPools",
            [](LogFunction function, void* context, int severity, const char* id, const ThreadingOptions& threads) {
              return make_environment(function, context, severity, id, threads);
            });
  table.add_release<Environment>("ReleaseEnv");
  table.add("UpdateEnvWithCustomLogLevel",
            [](Environment& environment, int severity) { environment.log.severity = checked_severity(severity); });

  table.add("CreateThreadingOptions", [] { return std::make_unique<ThreadingOptions>(); });
  table.add_release<ThreadingOptions>("ReleaseThreadingOptions");
  table.add("SetGlobalIntraOpNumThreads", [](ThreadingOptions& threads, int count) { threads.intra = count; });
  table.add("SetGlobalInterOpNumThreads", [](ThreadingOptions& threads, int count) { threads.inter = count; });
  table.add("SetGlobalDenormalAsZero", [](ThreadingOptions& threads) { threads.denormal_as_zero = true; });
}

void add_session_option_slots(Table& table) {
  table.add("CreateSessionOptions", [] { return std::make_unique<SessionOptions>(); });
  table.add("CloneSessionOptions",
            [](const SessionOptions& options) { return std::make_unique<SessionOptions>(options); });
  table.add_release<SessionOptions>("ReleaseSessionOptions");

  table.add("SetIntraOpNumThreads", [](SessionOptions& options, int count) { options.threads.intra = count; });
  table.add("SetInterOpNumThreads", [](SessionOptions& options, int count) { options.threads.inter = count; });
  table.add("DisablePerSessionThreads", [](SessionOptions& options) { options.has_own_threads = false; });
  table.add("SetSessionExecutionMode", [](SessionOptions& options, int mode) {
    require(mode == 0 || mode == 1, "the execution mode must be sequential or parallel");
    options.is_parallel = mode == 1;
  });
  table.add("GetSessionExecutionMode", [](const SessionOptions& options) { return options.is_parallel ? 1 : 0; });
  table.add("SetSessionGraphOptimizationLevel", [](SessionOptions& options, int level) {
    options.settings.emplace_back("optimization", optimization_name(level));
  });
  table.add("SetOptimizedModelFilePath", [](SessionOptions& options, const std::filesystem::path& path) {
    options.settings.emplace_back("optimized_model_path", path_text(path));
  });
  const auto fix_size = [](SessionOptions& options, std::string_view name, int64_t size) {
    options.settings.emplace_back("fixed_size", std::string(name) + "=" + std::to_string(size));
  };
  table.add("AddFreeDimensionOverride", fix_size);
  table.add("AddFreeDimensionOverrideByName", fix_size);
  table.add("EnableCpuMemArena", [](SessionOptions& options) { options.settings.emplace_back("memory_pool", "true"); });
  table.add("DisableCpuMemArena",
            [](SessionOptions& options) { options.settings.emplace_back("memory_pool", "false"); });
  table.add("EnableProfiling",
            [](SessionOptions& options, const std::filesystem::path& prefix) { options.profile_prefix = prefix; });
  table.add("DisableProfiling", [](SessionOptions& options) { options.profile_prefix.reset(); });

  table.add("SetSessionLogId", [](SessionOptions& options, std::string_view id) { options.log.id = id; });
  table.add("SetSessionLogSeverityLevel",
            [](SessionOptions& options, int severity) { options.log.severity = checked_severity(severity); });
  table.add("SetUserLoggingFunction", [](SessionOptions& options, LogFunction function, void* context) {
    options.log.function = function;
    options.log.context = context;
  });

  table.add("AddSessionConfigEntry", [](SessionOptions& options, std::string_view key, std::string_view value) {
    set_entry(options.entries, key, value);
  });
  table.add("HasSessionConfigEntry",
            [](const SessionOptions& options, std::string_view key) { return options.entries.contains(key) ? 1 : 0; });
  table.add("GetSessionConfigEntry", [](const SessionOptions& options, std::string_view key, char* text, size_t& size) {
    const auto found = options.entries.find(key);
    require(found != options.entries.end(), "the options have no such entry");
    copy_out(found->second, text, size);
  });
}

void add_tensor(decltype(Options::initializers)& tensors, std::string_view name, const Tensor& tensor) {
  if (name.empty() || !tensors.emplace(name, tensor).second)
    throw Status(kInvalidArgument, "the name '" + std::string(name) + "' is empty, or has been given already");
}

void add_weight_slots(Table& table) {
  table.add("AddInitializer", [](SessionOptions& options, std::string_view name, const Value& value) {
    add_tensor(options.initializers, name, value.tensor()->value.tensor());
  });
  table.add("AddExternalInitializers",
            [](SessionOptions& options, const char* const* names, const Value* const* values, size_t count) {
              for (size_t i = 0; i < count; ++i) {
                add_tensor(options.initializers, not_null(not_null(names)[i]),
                           not_null(not_null(values)[i])->tensor()->value.tensor());
              }
            });
  table.add("AddExternalInitializersFromFilesInMemory", [](SessionOptions& options, const PathCharacter* const* names,
                                                           uint8_t* const* buffers, const size_t* sizes, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      add_tensor(options.external_files, path_text(not_null(not_null(names)[i])),
                 Tensor::borrow({static_cast<int64_t>(not_null(sizes)[i])}, not_null(buffers)[i]));
    }
  });
}

void add_run_option_slots(Table& table) {
  table.add("CreateRunOptions", [] { return std::make_unique<RunOptions>(); });
  table.add_release<RunOptions>("ReleaseRunOptions");
  table.add("RunOptionsSetTerminate",
            [](RunOptions& options) { ferrule_cancellation_set(options.cancellation.get(), 1); });
  table.add("RunOptionsUnsetTerminate",
            [](RunOptions& options) { ferrule_cancellation_set(options.cancellation.get(), 0); });
  table.add("RunOptionsSetRunTag", [](RunOptions& options, std::string_view tag) { options.tag = tag; });
  table.add("RunOptionsGetRunTag", [](const RunOptions& options) { return options.tag.c_str(); });
  table.add("RunOptionsSetRunLogSeverityLevel", [](RunOptions& options, int level) { options.log_severity = level; });
  table.add("RunOptionsGetRunLogSeverityLevel", [](const RunOptions& options) { return options.log_severity; });
  table.add("RunOptionsSetRunLogVerbosityLevel", [](RunOptions& options, int level) { options.log_verbosity = level; });
  table.add("RunOptionsGetRunLogVerbosityLevel", [](const RunOptions& options) { return options.log_verbosity; });
  table.add("AddRunConfigEntry", [](RunOptions& options, std::string_view key, std::string_view value) {
    set_entry(options.entries, key, value);
  });
  table.add_as_it_is(
      "GetRunConfigEntry", +[](const RunOptions* options, const char* key) -> const char* {
        return options ? entry_or_null(options->entries, key) : nullptr;
      });
}

// Ferrule sends no telemetry, always plans its memory, and always gives the same results.
void add_slots_with_nothing_to_do(Table& table) {
  for (const Table::Slot slot : std::initializer_list<Table::Slot>{
           "EnableTelemetryEvents", "DisableTelemetryEvents", "SetLanguageProjection", "SetDeterministicCompute",
           "SetSessionLogVerbosityLevel", "SetGlobalSpinControl", "ReleaseAvailableProviders"}) {
    table.add(slot, [] {});
  }
  table.add("EnableMemPattern", [](SessionOptions& options) { options.uses_memory_pattern = true; });
  table.add("DisableMemPattern", [](SessionOptions& options) { options.uses_memory_pattern = false; });
  table.add("GetMemPatternEnabled", [](const SessionOptions& options) { return options.uses_memory_pattern ? 1 : 0; });
}

}  // namespace

void add_option_slots(Table& table) {
  add_environment_slots(table);
  add_session_option_slots(table);
  add_weight_slots(table);
  add_run_option_slots(table);
  add_slots_with_nothing_to_do(table);
}

}  // namespace ferrule::ort
