// Loading models, and what sessions tell of them.
#include "core/os/files.h"
#include "core/os/paths.h"
#include "core/os/process.h"
#include "cuda/load_plugin.h"
#include "objects.h"
#include "session/config_entries.h"

namespace ferrule::ort {
namespace {

/// A copy, since it may outlive its session.
struct Metadata {
  explicit Metadata(const ferrule_metadata& model)
      : producer_name(model.producer_name),
        graph_name(model.graph_name),
        graph_description(model.graph_description),
        domain(model.domain),
        description(model.description),
        version(model.version) {
    for (size_t i = 0; i < model.custom_count; ++i) custom[model.custom_keys[i]] = model.custom_values[i];
  }

  std::string producer_name;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version;
  Entries custom;
};

Logger logger_of(const Environment& environment, const SessionOptions& options) {
  LogTarget log = options.log.function ? options.log : environment.log;
  log.id = options.log.id.empty() ? environment.log.id : options.log.id;
  const int severity = options.log.severity < 0 ? environment.log.severity : options.log.severity;
  Logger logger;
  if (severity >= 0) logger.threshold = static_cast<Severity>(severity);
  if (log.function == nullptr) return logger;
  logger.sink = [log](Severity level, std::string_view message) {
    log.function(log.context, static_cast<int>(level), "ferrule", log.id.c_str(), "", std::string(message).c_str());
  };
  return logger;
}

std::filesystem::path profile_path(std::filesystem::path prefix) {
  const std::tm now = local_time();
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "_%Y-%m-%d_%H-%M-%S.json", &now);
  return prefix += stamp.data();
}

template <class... Params, class... Source>
std::unique_ptr<Session> load(const Environment& environment, const SessionOptions* given,
                              ferrule_error* (*open)(Params...), Source... source) {
  const SessionOptions options = given ? *given : SessionOptions();
  const auto settings = make_handle(ferrule_options_release, ferrule_options_create);
  const auto set = [&](const std::string& key, const std::string& value) {
    succeed(ferrule_options_set(settings.get(), key.c_str(), value.c_str()));
  };
  for (const auto& [key, value] : options.settings) set(key, value);
  const ThreadingOptions threads = options.has_own_threads ? options.threads : environment.threads;
  set("threads", std::to_string(std::max(threads.intra, 0)));
  if (options.is_parallel) {
    set("parallel", "true");
    set("inter_threads", std::to_string(std::max(threads.inter, 0)));
  }
  if (options.profile_prefix) set("profiling", "true");
  settings->options.logger = logger_of(environment, options);
  settings->options.operators = operators_of(options.domains, settings->options.logger);
  settings->options.initializers = options.initializers;
  settings->options.external_files = options.external_files;
  const auto shares = options.entries.find("session.use_env_allocators");
  if (environment.memory_limit.value_or(0) > 0 && shares != options.entries.end() && shares->second == "1")
    set("memory_limit", std::to_string(*environment.memory_limit));
  if (threads.denormal_as_zero) set("denormal_as_zero", "true");
  for (const auto& [key, value] : options.entries) set("onnxruntime_entry", std::string(key).append("=").append(value));
  if (options.cuda) {
    settings->options.providers = {cuda_name(0)};
    apply_cuda_options(settings->options, *options.cuda);
  }
  return std::make_unique<Session>(
      make_handle(ferrule_session_release, open, source..., settings.get()),
      options.cuda ? Device(settings->options.providers[0]) : Device(),
      options.profile_prefix ? profile_path(*options.profile_prefix) : std::filesystem::path());
}

// The file's name, or nothing if the session is not profiling.
std::string end_profiling(Session& session) {
  if (session.profile_path.empty()) return {};
  const auto trace = make_handle(ferrule_value_release, ferrule_session_take_profile, session.handle.get());
  const char* text = nullptr;
  size_t length = 0;
  succeed(ferrule_tensor_get_string(trace.get(), 0, &text, &length));
  write_file(session.profile_path, {text, length});
  return path_text(std::exchange(session.profile_path, {}));
}

const ferrule_spec& spec_of(const Session& session, int role, size_t index) {
  const ferrule_spec* const spec = ferrule_session_spec(session.handle.get(), role, index);
  require(spec != nullptr, "the index is out of range");
  return *spec;
}

template <int kRole>
void add_spec_slots(Table& table, Table::Slot count, Table::Slot name, Table::Slot type) {
  table.add(count, [](const Session& session) { return ferrule_session_count(session.handle.get(), kRole); });
  table.add(name, [](const Session& session, size_t index, Allocator& allocator) {
    return allocator.copy(spec_of(session, kRole, index).name);
  });
  table.add(type, [](const Session& session, size_t index) {
    return std::make_unique<TypeInfo>(type_of(spec_of(session, kRole, index)));
  });
}

template <std::string Metadata::* kField>
void add_text_slot(Table& table, Table::Slot slot) {
  table.add(slot, [](const Metadata& metadata, Allocator& allocator) { return allocator.copy(metadata.*kField); });
}

void add_metadata_slots(Table& table) {
  table.add("SessionGetModelMetadata", [](const Session& session) {
    return std::make_unique<Metadata>(*ferrule_session_metadata(session.handle.get()));
  });
  table.add_release<Metadata>("ReleaseModelMetadata");
  add_text_slot<&Metadata::producer_name>(table, "ModelMetadataGetProducerName");
  add_text_slot<&Metadata::graph_name>(table, "ModelMetadataGetGraphName");
  add_text_slot<&Metadata::graph_description>(table, "ModelMetadataGetGraphDescription");
  add_text_slot<&Metadata::domain>(table, "ModelMetadataGetDomain");
  add_text_slot<&Metadata::description>(table, "ModelMetadataGetDescription");
  table.add("ModelMetadataGetVersion", [](const Metadata& metadata) { return metadata.version; });
  table.add("ModelMetadataLookupCustomMetadataMap",
            [](const Metadata& metadata, Allocator& allocator, std::string_view key) {
              const auto found = metadata.custom.find(key);
              return found == metadata.custom.end() ? nullptr : allocator.copy(found->second);
            });
  table.add("ModelMetadataGetCustomMetadataMapKeys", [](const Metadata& metadata, Allocator& allocator, char**& keys) {
    keys = allocator.array<char*>(metadata.custom.size());
    int64_t count = 0;
    for (const auto& entry : metadata.custom) keys[count++] = allocator.copy(entry.first);
    return count;
  });
}

}  // namespace

void add_session_slots(Table& table) {
  table.add("CreateSession",
            [](const Environment& environment, const std::filesystem::path& path, const SessionOptions* options) {
              return load(environment, options, ferrule_session_open, path_text(path).c_str());
            });
  table.add("CreateSessionFromArray",
            [](const Environment& environment, const void* bytes, size_t size, const SessionOptions* options) {
              return load(environment, options, ferrule_session_from_bytes, bytes, size);
            });
  // A container only saves memory. Here each session packs its own weights, and engine files are what share them.
  struct Container {};
  table.add("CreatePrepackedWeightsContainer", [] { return std::make_unique<Container>(); });
  table.add_release<Container>("ReleasePrepackedWeightsContainer");
  table.add("CreateSessionWithPrepackedWeightsContainer",
            [](const Environment& environment, const std::filesystem::path& path, const SessionOptions* options,
               Container*) { return load(environment, options, ferrule_session_open, path_text(path).c_str()); });
  table.add("CreateSessionFromArrayWithPrepackedWeightsContainer",
            [](const Environment& environment, const void* bytes, size_t size, const SessionOptions* options,
               Container*) { return load(environment, options, ferrule_session_from_bytes, bytes, size); });
  // A profile that has not been ended is written now, and there is nobody to tell if that fails.
  table.add_as_it_is(
      "ReleaseSession", +[](Session* session) {
        const std::unique_ptr<Session> owner(session);
        try {
          if (session) end_profiling(*session);
        } catch (const std::exception&) {
          return;
        }
      });
  table.add("SessionEndProfiling",
            [](Session& session, Allocator& allocator) { return allocator.copy(end_profiling(session)); });
  table.add("SessionGetProfilingStartTimeNs",
            [](const Session& session) { return std::chrono::nanoseconds(session.start.time_since_epoch()).count(); });
  add_spec_slots<FERRULE_INPUT>(table, "SessionGetInputCount", "SessionGetInputName", "SessionGetInputTypeInfo");
  add_spec_slots<FERRULE_OUTPUT>(table, "SessionGetOutputCount", "SessionGetOutputName", "SessionGetOutputTypeInfo");
  add_spec_slots<FERRULE_OVERRIDABLE_INITIALIZER>(table, "SessionGetOverridableInitializerCount",
                                                  "SessionGetOverridableInitializerName",
                                                  "SessionGetOverridableInitializerTypeInfo");
  add_metadata_slots(table);
}

}  // namespace ferrule::ort
