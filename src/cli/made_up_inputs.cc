#include "cli/made_up_inputs.h"

#include <algorithm>
#include <map>
#include <random>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/parse.h"

namespace ferrule::cli {
namespace {

using Sizes = std::map<std::string, int64_t>;

Sizes parse_dimensions(const std::vector<std::string>& arguments, const std::vector<ValueSpec>& inputs) {
  Sizes sizes;
  for (const std::string& argument : arguments) {
    const size_t sign = argument.rfind('=');
    const auto size = sign == std::string::npos ? std::nullopt : parse_whole<int64_t>(argument.substr(sign + 1));
    if (!size || *size < 0) fail(ErrorCode::kInvalidArgument, "--dim takes NAME=SIZE, not '{}'", argument);
    const std::string name = argument.substr(0, sign);
    const auto has_dimension = [&](const ValueSpec& input) {
      return input.shape && std::ranges::count(*input.shape, name, &Dimension::name) > 0;
    };
    check(std::ranges::any_of(inputs, has_dimension), "no input has a dimension '{}': {}", name, join(inputs, "; "));
    sizes[name] = *size;
  }
  return sizes;
}

// Integers are often indices or masks, for which 1 is the value most likely to be valid.
Tensor made_up_input(const ValueSpec& input, const Sizes& sizes) {
  if (input.kind != ValueKind::kTensor || !input.shape || input.type == DataType::kString) {
    fail(ErrorCode::kInvalidArgument, "cannot make up the input {}; give a file for it", input);
  }
  Shape shape;
  for (const Dimension& dimension : *input.shape) {
    const auto given = sizes.find(dimension.name);
    const int64_t chosen = given == sizes.end() ? 1 : given->second;
    shape.push_back(dimension.size == Dimension::kDynamic ? chosen : dimension.size);
  }
  Tensor tensor = Tensor::empty(DataType::kFloat32, shape);
  std::minstd_rand generator;
  std::uniform_real_distribution<float> uniform;
  for (float& element : tensor.mutable_values<float>()) element = is_float(input.type) ? uniform(generator) : 1;
  return converted(tensor, input.type);
}

}  // namespace

NamedValues complete_inputs(const Engine& engine, const InputOptions& options,
                            const std::vector<std::string>& dimensions) {
  NamedValues inputs = read_inputs(engine, options);
  const Sizes sizes = parse_dimensions(dimensions, engine.inputs());
  for (const ValueSpec& input : engine.inputs()) {
    if (!is_supplied(input, inputs)) inputs.emplace_back(input.name, made_up_input(input, sizes));
  }
  return inputs;
}

}  // namespace ferrule::cli
