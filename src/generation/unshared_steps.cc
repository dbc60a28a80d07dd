#include "generation/unshared_steps.h"

#include <algorithm>

#include "core/check.h"
#include "core/convert.h"

namespace ferrule {
namespace {

constexpr std::string_view kEncoderMask = "attention_mask";

bool reads_encoder(const std::optional<Decoder>& decoder) {
  const auto is_of_encoder = [](const Decoder::Input& input) {
    return input.role == Decoder::Role::kEncoderStates || input.role == Decoder::Role::kEncoderMask;
  };
  return decoder && std::ranges::any_of(decoder->inputs, is_of_encoder);
}

Decoding::Encoded encode(const Session& encoder, NamedValues inputs, const RunOptions& options) {
  const auto mask_spec = std::ranges::find(encoder.inputs(), kEncoderMask, &ValueSpec::name);
  const auto is_mask = [](const auto& input) { return input.first == kEncoderMask; };
  if (mask_spec != encoder.inputs().end() && std::ranges::none_of(inputs, is_mask)) {
    const int64_t length = inputs.front().second.tensor().dim(1);
    inputs.emplace_back(kEncoderMask,
                        converted(Tensor::of({1, length}, std::vector<int64_t>(length, 1)), mask_spec->type));
  }
  const std::vector<std::string> wanted{encoder.outputs().front().name};
  const Tensor states = encoder.run(inputs, wanted, options)[0].tensor();
  check(states.rank() >= 2 && states.dim(0) == 1, "a Generator makes one text at a time, but the encoder gives {}",
        states.shape());
  const auto mask = std::ranges::find_if(inputs, is_mask);
  return {states, mask == inputs.end() ? Tensor() : mask->second.tensor()};
}

}  // namespace

class UnsharedSteps::Source final : public LogitSource {
 public:
  Source(std::shared_ptr<UnsharedSteps> steps, NamedValues encoder_inputs)
      : steps_(std::move(steps)), encoder_inputs_(std::move(encoder_inputs)) {}
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() override {
    if (!decoding_) return;
    decoding_->forget_text();
    steps_->exchange_idle(std::move(decoding_));
  }

  void ask(std::span<const int64_t> tokens) override {
    if (tokens.size() != tokens_.size()) logits_.clear();
    tokens_.assign(tokens.begin(), tokens.end());
  }

  std::vector<float> wait(const RunOptions& options) override {
    if (const std::optional<Session>& encoder = steps_->encoder_; encoder && !encoder_inputs_.empty()) {
      encoded_ = encode(*encoder, encoder_inputs_, options);
      encoder_inputs_.clear();
    }
    if (logits_.empty()) {
      const Tensor logits = decoding().advance(tokens_, encoded_, options);
      check(logits.size() > 0, "the model gives no logits");
      const std::span<const float> last = logits.values<float>().last(logits.dim(-1));
      logits_.assign(last.begin(), last.end());
    }
    return logits_;
  }

  std::unique_ptr<LogitSource> fork() override {
    auto twin = std::make_unique<Source>(steps_, NamedValues());
    twin->encoded_ = encoded_;
    twin->decoding().continue_from(decoding());
    return twin;
  }

 private:
  Decoding& decoding() {
    if (decoding_) return *decoding_;
    decoding_ = steps_->exchange_idle(nullptr);
    if (!decoding_) decoding_ = std::make_unique<Decoding>(steps_->decoders_);
    decoding_->reset();
    return *decoding_;
  }

  std::shared_ptr<UnsharedSteps> steps_;
  NamedValues encoder_inputs_;  // Until they have been encoded.
  Decoding::Encoded encoded_;
  std::unique_ptr<Decoding> decoding_;
  std::vector<int64_t> tokens_;
  std::vector<float> logits_;
};

UnsharedSteps::UnsharedSteps(const ExportFiles& files, const Options& options) {
  decoders_.load(files.decoder, options);
  if (!decoders_.with_past && !files.decoder_with_past.empty()) decoders_.load(files.decoder_with_past, options);
  if (const std::optional<int64_t> threshold = files.long_rope_threshold())
    decoders_.length_thresholds.insert(*threshold);
  if (!reads_encoder(decoders_.without_past) && !reads_encoder(decoders_.with_past)) return;
  if (files.encoder.empty()) {
    fail(ErrorCode::kFile,
         "'{}' needs an encoder: name it decoder_model.onnx or decoder_model_merged.onnx, and put encoder_model.onnx "
         "beside it",
         files.decoder.string());
  }
  const Session& encoder = encoder_.emplace(files.encoder, options);
  check(!encoder.outputs().empty(), "the encoder '{}' has no output", files.encoder.string());
}

std::unique_ptr<LogitSource> UnsharedSteps::start(NamedValues encoder_inputs) {
  return std::make_unique<Source>(shared_from_this(), std::move(encoder_inputs));
}

}  // namespace ferrule
