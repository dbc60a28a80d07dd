#include "compiler/matmul_precision.h"
#include "core/limits.h"
#include "handles.h"
#include "session/config_entries.h"
#include "settings.h"

using namespace ferrule;
using namespace ferrule::c;

namespace {

bool flag_in(std::string_view text) { return choice_in<bool>(text, {"false", "true"}); }

// As in "batch=1". The last sign counts, since a model's names may hold one.
std::pair<std::string_view, std::string_view> name_and_count_in(std::string_view text) {
  const size_t sign = text.rfind('=');
  check(sign != std::string_view::npos, "expected a name, '=' and a number, but got '{}'", text);
  return {text.substr(0, sign), text.substr(sign + 1)};
}

void fix_size(Options& options, std::string_view text) {
  const auto [name, count] = name_and_count_in(text);
  options.fixed_sizes[std::string(name)] = count_in<int64_t>(count);
}

void set_limit(Options& options, std::string_view text) {
  const auto [name, count] = name_and_count_in(text);
  limit_named(options.limits, name) = count_in<size_t>(count);
}

void add_config_entry(Options& options, std::string_view text) {
  const auto [key, value] = key_and_value_in(text);
  apply_config_entry(options, key, value);
}

constexpr Setting<Options> kSettings[] = {
    {"threads", [](Options& to, std::string_view text) { to.threads = count_in<int>(text); }},
    {"parallel", [](Options& to, std::string_view text) { to.parallel = flag_in(text); }},
    {"inter_threads", [](Options& to, std::string_view text) { to.inter_threads = count_in<int>(text); }},
    {"optimization",
     [](Options& to, std::string_view text) {
       to.optimization = choice_in<Optimization>(text, {"none", "basic", "extended", "all"});
     }},
    {"precision",
     [](Options& to, std::string_view text) { to.precision = choice_in<Precision>(text, {"full", "mixed"}); }},
    {"matmul_precision",
     [](Options& to, std::string_view text) { to.matmul_precision = matmul_precision_named(text); }},
    {"allow_tf32", [](Options& to, std::string_view text) { to.allow_tf32 = flag_in(text); }},
    {"workspace_limit", [](Options& to, std::string_view text) { to.workspace_limit = count_in<size_t>(text); }},
    {"memory_pool", [](Options& to, std::string_view text) { to.memory_pool = flag_in(text); }},
    {"memory_limit", [](Options& to, std::string_view text) { to.memory_limit = count_in<size_t>(text); }},
    {"limit", set_limit},
    {"profiling", [](Options& to, std::string_view text) { to.profiling = flag_in(text); }},
    {"log_level",
     [](Options& to, std::string_view text) {
       to.logger.threshold = choice_in<Severity>(text, {"verbose", "info", "warning", "error", "fatal"});
     }},
    {"provider", [](Options& to, std::string_view text) { to.providers.emplace_back(text); }},
    {"extra_output", [](Options& to, std::string_view text) { to.extra_outputs.emplace_back(text); }},
    {"fixed_size", fix_size},
    {"optimized_model_path", [](Options& to, std::string_view text) { to.optimized_model_path = text; }},
    {"map_engine_files", [](Options& to, std::string_view text) { to.map_engine_files = flag_in(text); }},
    {"check_weights", [](Options& to, std::string_view text) { to.check_weights = flag_in(text); }},
    {"skip_padding", [](Options& to, std::string_view text) { to.skip_padding = flag_in(text); }},
    {"denormal_as_zero", [](Options& to, std::string_view text) { to.denormal_as_zero = flag_in(text); }},
    {"onnxruntime_entry", add_config_entry},
};

}  // namespace

ferrule_error* ferrule_options_create(ferrule_options** options) {
  return create(options, [] { return Options(); });
}

ferrule_error* ferrule_options_set(ferrule_options* options, const char* key, const char* value) {
  return guarded([&] {
    apply_setting<Options>(kSettings, required(key, "key"), required(value, "value"),
                           required(options, "options")->options);
  });
}

ferrule_error* ferrule_options_set_log_sink(ferrule_options* options, ferrule_log_sink sink, void* context) {
  return guarded([&] {
    Logger& logger = required(options, "options")->options.logger;
    logger.sink = nullptr;
    if (sink == nullptr) return;
    logger.sink = [sink, context](Severity severity, std::string_view message) {
      sink(context, static_cast<int>(severity), std::string(message).c_str());
    };
  });
}

void ferrule_options_release(ferrule_options* options) { delete options; }
