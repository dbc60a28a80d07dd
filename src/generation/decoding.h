#pragma once

#include <map>

#include "generation/decoder.h"
#include "generation/encoder.h"

namespace ferrule {

/// Feeds one text after another to the decoders, and keeps what each step leaves for the next.
class Decoding {
 public:
  /// `decoders` must outlive it.
  explicit Decoding(const Decoders& decoders);

  /// Lets go of the text. Plans are kept.
  void forget_text();
  /// The same, and gets ready for another.
  void reset();
  /// Takes over the state of another's text. That stays as it is: its KV caches are copied at the next step.
  void continue_from(const Decoding& other);
  /// The logits that follow `tokens`, which start with those of the last call that succeeded.
  Tensor advance(std::span<const int64_t> tokens, const Encoded& encoded, const RunOptions& options);

 private:
  /// Has a decoder read the tokens from `begin` on.
  void feed(const Decoder& decoder, ExecutionContext& context, std::span<const int64_t> tokens, int64_t begin,
            const Encoded& encoded) const;
  Tensor start(const Decoder& decoder, std::span<const int64_t> tokens, const Encoded& encoded,
               const RunOptions& options);
  Tensor step(const Decoder& decoder, std::span<const int64_t> tokens, const Encoded& encoded,
              const RunOptions& options);
  void make_room(const Decoder& decoder, int64_t window);

  const Decoders& decoders_;
  ExecutionContext without_past_;
  ExecutionContext with_past_;
  std::map<std::string, Tensor> states_;
  int64_t length_ = 0;
  int64_t capacity_ = 0;
};

}  // namespace ferrule
