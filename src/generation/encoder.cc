#include "generation/encoder.h"

#include <algorithm>
#include <cstring>

#include "compiler/engine_internals.h"
#include "core/check.h"
#include "core/convert.h"
#include "core/integer_math.h"
#include "core/os/paths.h"
#include "generation/export_names.h"
#include "session/session_internals.h"

namespace ferrule {
namespace {

constexpr std::string_view kEncoderMask = "attention_mask";

Tensor mask_of_ones(int64_t length) { return Tensor::of({1, length}, std::vector<int64_t>(length, 1)); }

}  // namespace

Session load_encoder(const ExportFiles& files, const Options& options) {
  if (files.encoder.empty()) {
    fail(ErrorCode::kFile,
         "'{}' needs an encoder: name it decoder_model.onnx or decoder_model_merged.onnx, and put encoder_model.onnx "
         "beside it",
         path_text(files.decoder));
  }
  Session encoder(files.encoder, options);
  check(!encoder.outputs().empty(), "the encoder '{}' has no output", path_text(files.encoder));
  return encoder;
}

Encoded encode(const Session& encoder, NamedValues inputs, const RunOptions& options) {
  const auto mask_spec = std::ranges::find(encoder.inputs(), kEncoderMask, &ValueSpec::name);
  const auto is_mask = [](const auto& input) { return input.first == kEncoderMask; };
  if (mask_spec != encoder.inputs().end() && std::ranges::none_of(inputs, is_mask))
    inputs.emplace_back(kEncoderMask, converted(mask_of_ones(inputs.front().second.tensor().dim(1)), mask_spec->type));
  const std::vector<std::string> wanted{encoder.outputs().front().name};
  const Tensor states = SessionInternals::run_to_host(encoder, inputs, wanted, options)[0].tensor();
  check(states.rank() >= 2 && states.dim(0) == 1, "a Generator makes one text at a time, but the encoder gives {}",
        states.shape());
  const auto mask = std::ranges::find_if(inputs, is_mask);
  return {states, mask == inputs.end() ? mask_of_ones(states.dim(1)) : mask->second.tensor()};
}

EncoderRequest::EncoderRequest(NamedValues given) : inputs(std::move(given)) {
  const auto append = [&](const void* data, size_t bytes) {
    words.push_back(static_cast<int64_t>(bytes));
    const size_t start = words.size();
    words.resize(start + ceil_div(words.back(), sizeof(int64_t)));
    if (bytes > 0) std::memcpy(&words[start], data, bytes);
    return start;
  };
  std::vector<size_t> starts;
  for (auto& [name, value] : inputs) {
    const Tensor tensor = value.tensor().to(Device()).contiguous();
    append(name.data(), name.size());
    words.push_back(static_cast<int64_t>(tensor.type()));
    append(tensor.shape().data(), tensor.shape().size() * sizeof(int64_t));
    if (tensor.type() == DataType::kString) {
      for (const std::string_view text : tensor.values<std::string_view>()) append(text.data(), text.size());
      value = tensor.clone();
    }
    starts.push_back(tensor.type() == DataType::kString ? 0 : append(tensor.data(), tensor.byte_size()));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value& value = inputs[i].second;
    if (starts[i] > 0) value = Tensor::borrow(value.tensor().type(), value.tensor().shape(), words.data() + starts[i]);
  }
}

CrossAttentionEncoder::CrossAttentionEncoder(Session encoder, Model projections, const Options& options)
    : encoder_(std::move(encoder)), projections_(EngineInternals::compile(std::move(projections), options)) {}

std::vector<Tensor> CrossAttentionEncoder::run(const NamedValues& inputs, const RunOptions& options) const {
  const Encoded encoded = encode(encoder_, inputs, options);
  ExecutionContext context = projections_.create_context();
  for (const ValueSpec& input : projections_.inputs()) {
    const bool is_mask = role_of(input.name) == Decoder::Role::kEncoderMask;
    context.set_input(input.name, converted(is_mask ? encoded.mask : encoded.states, input.type));
  }
  context.run(options);
  std::vector<Tensor> results;
  for (const ValueSpec& output : projections_.outputs())
    results.push_back(context.output(output.name).tensor().to(Device()));
  return results;
}

}  // namespace ferrule
