#include "generation/unshared_steps.h"

#include <algorithm>

#include "core/check.h"

namespace ferrule {
namespace {

bool reads_encoder(const std::optional<Decoder>& decoder) {
  const auto is_of_encoder = [](const Decoder::Input& input) {
    return input.role == Decoder::Role::kEncoderStates || input.role == Decoder::Role::kEncoderMask;
  };
  return decoder && std::ranges::any_of(decoder->inputs, is_of_encoder);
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
      const Tensor logits = decoding().advance(tokens_, encoded_, options).to(Device());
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
  Encoded encoded_;
  std::unique_ptr<Decoding> decoding_;
  std::vector<int64_t> tokens_;
  std::vector<float> logits_;
};

UnsharedSteps::UnsharedSteps(const ExportFiles& files, const Options& options) {
  decoders_.load(files.decoder, options);
  if (!decoders_.with_past && !files.decoder_with_past.empty()) decoders_.load(files.decoder_with_past, options);
  if (const std::optional<int64_t> threshold = files.long_rope_threshold())
    decoders_.length_thresholds.insert(*threshold);
  if (reads_encoder(decoders_.without_past) || reads_encoder(decoders_.with_past))
    encoder_ = load_encoder(files, options);
}

std::unique_ptr<LogitSource> UnsharedSteps::start(NamedValues encoder_inputs) {
  return std::make_unique<Source>(shared_from_this(), std::move(encoder_inputs));
}

}  // namespace ferrule
