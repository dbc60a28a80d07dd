#include "plan/compiled_model.h"

#include "core/check.h"

namespace ferrule {

std::string names_of(const std::vector<ValueSpec>& specs) {
  return join(specs, ", ", [](const ValueSpec& spec) { return "'" + spec.name + "'"; });
}

size_t CompiledModel::input_position(std::string_view name) const {
  if (const auto found = input_positions.find(name); found != input_positions.end()) return found->second;
  fail(ErrorCode::kInvalidArgument, "the model has no input '{}'; its inputs are {}", name, names_of(inputs));
}

size_t CompiledModel::output_position(std::string_view name) const {
  if (const auto found = output_positions.find(name); found != output_positions.end()) return found->second;
  fail(ErrorCode::kInvalidArgument, "the model has no output '{}'; its outputs are {}", name, names_of(outputs));
}

}  // namespace ferrule
