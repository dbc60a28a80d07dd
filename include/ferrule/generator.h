#pragma once

#include "ferrule/session.h"

namespace ferrule {

/// How tokens are chosen, and when to stop. By default the likeliest is taken until the model ends the text.
struct GenerationOptions {
  /// The model's limit ends the text in any case.
  std::optional<int64_t> max_new_tokens{};
  /// 0 takes the likeliest token. The default is 1 if `top_k` or `top_p` is set, and otherwise 0.
  std::optional<float> temperature{};
  /// Draws from only this many of the likeliest tokens,
  std::optional<int64_t> top_k{};
  /// and of those from the fewest whose probabilities add up to this.
  std::optional<float> top_p{};
  /// Makes the draws repeatable.
  std::optional<uint64_t> seed{};
  /// Tokens that end the text, and are not part of it. The default is the model's own.
  std::optional<std::vector<int64_t>> stop_tokens{};
  /// Tokens that are never chosen.
  std::vector<int64_t> suppress_tokens{};
};

/// One text in the making, with its cache of keys and values. It may outlive its Generator.
class FERRULE_API TokenStream {
 public:
  TokenStream(TokenStream&&) noexcept;
  TokenStream& operator=(TokenStream&&) noexcept;
  ~TokenStream();

  /// Computes the next token. Absent once the text has ended. A call that was cancelled may be made again.
  std::optional<int64_t> next(const RunOptions& options = {});
  /// The token that ended the text. Absent until then, and if it ran out of room instead.
  std::optional<int64_t> stop_token() const;

 private:
  friend class Generator;
  struct Impl;

  explicit TokenStream(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

/// Generates token ids with an exported language model. Copies share the model, and any thread may use them.
class FERRULE_API Generator {
 public:
  /// `path` is the file of a decoder, or the folder of an export, which may also have an encoder. `max_length` replaces
  /// the limit that the configuration files beside it state.
  explicit Generator(const std::filesystem::path& path, const Options& options = {},
                     std::optional<int64_t> max_length = {});

  /// The most tokens that the decoder can read, if that is known.
  std::optional<int64_t> max_length() const;
  /// Empty if the model has no encoder.
  std::vector<ValueSpec> encoder_inputs() const;
  /// Whether the form of the model's attention lets keys and values stay where they are. If not, each token copies
  /// them.
  bool keeps_cache_in_place() const;

  /// What the encoder and the decoders have recorded since the last call. Throws unless the options had `profiling`.
  Profile take_profile() const;

  /// Checks the arguments, and computes nothing yet. With an encoder, an empty prompt stands for the model's start
  /// token, and the encoder's attention mask may be left out.
  TokenStream stream(std::span<const int64_t> prompt, const GenerationOptions& options = {},
                     const NamedValues& encoder_inputs = {}) const;
  /// All the tokens of such a stream.
  std::vector<int64_t> generate(std::span<const int64_t> prompt, const GenerationOptions& options = {},
                                const NamedValues& encoder_inputs = {}, const RunOptions& run_options = {}) const;

 private:
  friend class TokenStream;
  struct Impl;

  std::shared_ptr<Impl> impl_;
};

}  // namespace ferrule
