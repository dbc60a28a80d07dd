#include "ferrule/session.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>

#include "compiler/matmul_precision.h"
#include "core/os/paths.h"
#include "ferrule/builder.h"
#include "ferrule/version.h"
#include "graph/value_info.h"
#include "handles.h"
#include "session/session_internals.h"

using namespace ferrule;
using namespace ferrule::c;

namespace {

static_assert(FERRULE_SEQUENCE_OF_MAPS == static_cast<int>(ValueKind::kSequenceOfMaps));

/// A ferrule_spec, and what it points at beside the engine's own texts.
class Spec {
 public:
  explicit Spec(const ValueSpec& spec) : type_name_(spec.type_name()) {
    for (const Dimension& axis : spec.shape ? std::span(*spec.shape) : std::span<const Dimension>()) {
      sizes_.push_back(axis.size);
      axis_names_.push_back(axis.name.c_str());
    }
    view_ = {.name = spec.name.c_str(),
             .type_name = type_name_.c_str(),
             .kind = static_cast<int>(spec.kind),
             .is_optional = spec.is_optional ? 1 : 0,
             .type = static_cast<int>(spec.type),
             .key_type = static_cast<int>(spec.key_type),
             .rank = spec.shape ? std::ssize(sizes_) : -1,
             .shape = sizes_.data(),
             .axis_names = axis_names_.data()};
  }
  Spec(const Spec&) = delete;
  Spec& operator=(const Spec&) = delete;

  const ferrule_spec* view() const { return &view_; }

 private:
  std::string type_name_;
  Shape sizes_;
  std::vector<const char*> axis_names_;
  ferrule_spec view_{};
};

// For strings and for empty tensors, which are not bound.
void copy_into(Tensor target, const Value& result, std::string_view name) {
  check(result.is_tensor() && result.tensor().type() == target.type() && result.tensor().shape() == target.shape(),
        "output '{}' is {}, but the tensor given for it is {}", name, ValueInfo::of(result), ValueInfo::of(target));
  for (int64_t i = 0; i < target.size(); ++i) target.set_string(i, result.tensor().values<std::string_view>()[i]);
}

}  // namespace

struct ferrule_session {
  explicit ferrule_session(Engine engine) : session(std::move(engine)) {
    for (const ValueSpec& spec : session.inputs()) specs[FERRULE_INPUT].emplace_back(spec);
    for (const ValueSpec& spec : session.outputs()) specs[FERRULE_OUTPUT].emplace_back(spec);
    for (const ValueSpec& spec : session.engine().overridable_initializers())
      specs[FERRULE_OVERRIDABLE_INITIALIZER].emplace_back(spec);
    const ModelMetadata& model = session.metadata();
    for (const auto& [key, value] : model.custom) {
      custom_keys.push_back(key.c_str());
      custom_values.push_back(value.c_str());
    }
    metadata = {.producer_name = model.producer_name.c_str(),
                .producer_version = model.producer_version.c_str(),
                .domain = model.domain.c_str(),
                .description = model.description.c_str(),
                .graph_name = model.graph_name.c_str(),
                .graph_description = model.graph_description.c_str(),
                .version = model.version,
                .custom_count = custom_keys.size(),
                .custom_keys = custom_keys.data(),
                .custom_values = custom_values.data()};
  }

  Session session;
  std::array<std::deque<Spec>, 3> specs;  // By role.
  std::vector<const char*> custom_keys;
  std::vector<const char*> custom_values;
  ferrule_metadata metadata{};
};

void c::run(const ferrule_session& session, const NamedValues& inputs, std::span<const char* const> names,
            std::span<ferrule_value*> outputs, std::span<const Device> devices, const RunOptions& options) {
  check(!names.empty(), "name at least one output");
  std::vector<SessionInternals::Delivery> deliveries;
  deliveries.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    deliveries.push_back({required(names[i], "output_names"),
                          ferrule_tensor_bytes(outputs[i]) > 0 ? outputs[i]->value.tensor() : Tensor(),
                          devices.empty() ? Device() : devices[i]});
  }
  std::vector<Value> results = SessionInternals::run(session.session, inputs, deliveries, options);
  std::vector<std::unique_ptr<ferrule_value>> made(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (outputs[i] == nullptr) {
      made[i] = std::make_unique<ferrule_value>(std::move(results[i]));
    } else if (ferrule_tensor_bytes(outputs[i]) == 0) {
      copy_into(outputs[i]->value.tensor(), results[i], names[i]);
    }
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (made[i]) outputs[i] = made[i].release();
  }
}

const char* ferrule_version() { return version().data(); }

const char* ferrule_device_name(size_t index) {
  const char* name = nullptr;
  ferrule_error_release(guarded([&] {
    const std::vector<Device> devices = available_devices();
    if (index < devices.size()) name = devices[index].name().data();
  }));
  return name;
}

ferrule_error* ferrule_session_open(const char* path, const ferrule_options* options, ferrule_session** session) {
  return create(session, [&] { return Engine::from_file(path_named(required(path, "path")), options_of(options)); });
}

ferrule_error* ferrule_session_from_bytes(const void* bytes, size_t size, const ferrule_options* options,
                                          ferrule_session** session) {
  return create(session, [&] {
    return Engine::from_bytes(array_of(static_cast<const std::byte*>(bytes), size, "bytes"), options_of(options));
  });
}

void ferrule_session_release(ferrule_session* session) { delete session; }

ferrule_error* ferrule_engine_build(const char* model_path, const char* engine_path, const ferrule_options* options) {
  return guarded([&] {
    const Options given = options_of(options);
    Builder(given.logger)
        .build_to_file(Network::from_file(path_named(required(model_path, "model_path"))),
                       path_named(required(engine_path, "engine_path")),
                       {.optimization = given.optimization,
                        .precision = given.precision,
                        .workspace_limit = given.workspace_limit,
                        .matmul_precision = chosen_matmul_precision(given)});
  });
}

size_t ferrule_session_count(const ferrule_session* session, int role) {
  return session && role >= 0 && role < std::ssize(session->specs) ? session->specs[role].size() : 0;
}

const ferrule_spec* ferrule_session_spec(const ferrule_session* session, int role, size_t index) {
  return index < ferrule_session_count(session, role) ? session->specs[role][index].view() : nullptr;
}

const ferrule_metadata* ferrule_session_metadata(const ferrule_session* session) {
  return session ? &session->metadata : nullptr;
}

ferrule_error* ferrule_session_run(const ferrule_session* session, const char* const* input_names,
                                   const ferrule_value* const* inputs, size_t input_count,
                                   const char* const* output_names, ferrule_value** outputs, size_t output_count,
                                   const ferrule_cancellation* cancellation) {
  return guarded([&] {
    const NamedValues feed = feed_of(input_names, inputs, input_count);
    run(*required(session, "session"), feed, array_of(output_names, output_count, "output_names"),
        array_of(outputs, output_count, "outputs"), {}, run_options_of(cancellation));
  });
}

ferrule_error* ferrule_session_take_profile(const ferrule_session* session, ferrule_value** trace) {
  return create(trace, [&] {
    return Tensor::of({}, std::vector{required(session, "session")->session.engine().take_profile().chrome_trace()});
  });
}

ferrule_error* ferrule_cancellation_create(ferrule_cancellation** cancellation) {
  return create(cancellation, [] { return std::make_shared<std::atomic<bool>>(false); });
}

void ferrule_cancellation_set(ferrule_cancellation* cancellation, int is_set) {
  if (cancellation) cancellation->is_set->store(is_set != 0);
}

void ferrule_cancellation_release(ferrule_cancellation* cancellation) { delete cancellation; }
