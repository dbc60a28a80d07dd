#include "session/config_entries.h"

#include <algorithm>
#include <array>

#include "core/check.h"
#include "core/parse.h"

namespace ferrule {
namespace {

int position_in(std::string_view value, std::initializer_list<std::string_view> choices) {
  const auto* const found = std::ranges::find(choices, value);
  check(found != choices.end(), "expected one of {}, but got '{}'", join(choices, ", "), value);
  return static_cast<int>(found - choices.begin());
}

int thread_count(std::string_view value) {
  const std::optional<int> count = parse_whole<int>(value);
  check(count.has_value(), "expected a whole number, but got '{}'", value);
  return std::max(count.value_or(0), 0);
}

struct ObeyedKey {
  std::string_view key;
  void (*apply)(Options&, std::string_view);
};

constexpr auto kObeyedKeys = std::to_array<ObeyedKey>({
    {"session.set_denormal_as_zero", [](Options& to, std::string_view value) { to.denormal_as_zero = value == "1"; }},
    {"session.intra_op_num_threads", [](Options& to, std::string_view value) { to.threads = thread_count(value); }},
    {"session.inter_op_num_threads",
     [](Options& to, std::string_view value) { to.inter_threads = thread_count(value); }},
    {"session.enable_cpu_mem_arena", [](Options& to, std::string_view value) { to.memory_pool = value != "0"; }},
    {"session.optimized_model_filepath", [](Options& to, std::string_view value) { to.optimized_model_path = value; }},
    {"session.execution_mode",
     [](Options& to, std::string_view value) {
       to.parallel = position_in(value, {"sequential", "ort_sequential", "parallel", "ort_parallel"}) >= 2;
     }},
    {"session.graph_optimization_level",
     [](Options& to, std::string_view value) {
       using enum Optimization;
       to.optimization = std::array{kNone, kBasic, kExtended, kExtended, kAll}.at(
           position_in(value, {"disable_all", "enable_basic", "enable_extended", "enable_layout", "enable_all"}));
     }},
});

// The starts of keys that change no result, and speed only a little, or that ask for what Ferrule does anyway.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>({
    "mlas.disable_kleidiai",
    "mlas.kleidiai.",
    "mlas.nchwc_",
    "session.allow_released_opsets_only",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",  // No such pair is ever removed.
    "session.disable_model_compile",
    "session.disable_prepacking",
    "session.disable_qdq_constant_folding",
    "session.dynamic_block_base",
    "session.enable_mem_pattern",
    "session.external_data_loader.",
    "session.force_spinning_stop",
    "session.graph_optimizations_loop_level",
    "session.inter_op.",  // These two are about spinning, which here lasts a millisecond at most.
    "session.intra_op.",
    "session.load_model_format",  // The file itself tells.
    "session.log_",
    "session.prepack.",
    "session.qdqisint8allowed",
    "session.use_",               // Allocators, buffers, thread pools and determinism.
    "session.x64quantprecision",  // Integer sums never saturate.
});

bool matters(std::string_view key, std::string_view value) {
  const auto starts_key = [&](std::string_view start) { return key.starts_with(start); };
  constexpr std::array<std::string_view, 4> kOwnAreas{"ep.context_enable", "mlas.", "optimization.", "session."};
  const bool is_off = value.empty() || value == "0";
  return !is_off && std::ranges::any_of(kOwnAreas, starts_key) && std::ranges::none_of(kHarmlessKeys, starts_key);
}

}  // namespace

void apply_config_entry(Options& options, std::string_view key, std::string_view value) {
  if (const auto* const obeyed = std::ranges::find(kObeyedKeys, key, &ObeyedKey::key); obeyed != kObeyedKeys.end()) {
    try {
      obeyed->apply(options, value);
    } catch (...) {
      rethrow_with_context(format_text("the configuration entry '{}'", key));
    }
  } else if (matters(key, value)) {
    options.logger.log(Severity::kWarning,
                       format_text("the configuration entry {}={} is not obeyed, so results or speed may differ from "
                                   "ONNX Runtime's",
                                   key, value));
  }
}

}  // namespace ferrule
