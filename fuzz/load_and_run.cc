#include "core/limits.h"
#include "ferrule/session.h"
#include "fuzzing.h"
#include "models.h"

namespace ferrule::fuzz {
namespace {

constexpr Limits kLimits{.inlined_nodes = 10'000, .tensor_bytes = 256 << 10, .folded_bytes = 4 << 20};

// The seeds bring their inputs as initializers that could be overridden, so these are only the ones left over.
Value zeros_for(const ValueSpec& input, int64_t dynamic_size) {
  Shape shape;
  for (const Dimension& axis : input.shape.value_or(std::vector<Dimension>(1)))
    shape.push_back(axis.size == Dimension::kDynamic ? dynamic_size : axis.size);
  require_within(kLimits, input.type, shape);
  const Tensor tensor = Tensor::zeros(input.type, shape);
  if (input.kind == ValueKind::kMap) return Value::map(Tensor::zeros(input.key_type, shape), tensor);
  return input.kind == ValueKind::kSequence ? Value::sequence({tensor, tensor}) : tensor;
}

}  // namespace

void load_and_run(std::string_view bytes) {
  constexpr double kSeconds = 0.1;
  const Options options{.threads = 1,
                        .optimization = bytes.size() % 4 == 0 ? Optimization::kNone : Optimization::kAll,
                        .logger = {.threshold = Severity::kFatal},
                        .precision = bytes.size() % 8 == 1 ? Precision::kMixed : Precision::kFull,
                        .limits = kLimits};
  attempt([&] {
    const Session session(Engine::from_bytes(std::as_bytes(std::span(bytes)), options));
    for (const int64_t dynamic_size : {2, 0}) {
      NamedValues inputs;
      for (const ValueSpec& input : session.inputs()) inputs.emplace_back(input.name, zeros_for(input, dynamic_size));
      attempt([&] { session.run(inputs, {}, RunOptions::within(kSeconds)); });
      if (inputs.empty()) break;
    }
  });
}

}  // namespace ferrule::fuzz
