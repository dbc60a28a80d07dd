#pragma once

#include <functional>
#include <map>

#include "ferrule/session.h"

namespace ferrule {

/// How tokens are chosen, and when to stop. By default the likeliest is taken until the model ends the text.
struct GenerationOptions {
  /// The model's limit ends the text in any case.
  std::optional<int64_t> max_new_tokens{};
  /// 0 takes the likeliest token. The default is 1 if `top_k`, `top_p` or `min_p` is set, and otherwise 0.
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

  /// Draws from only the tokens that are at least this share as likely as the likeliest.
  std::optional<float> min_p{};
  /// Divides the logits of the tokens that the text has, or multiplies those below 0. The default is the model's own.
  std::optional<float> repetition_penalty{};
  /// These are taken from the logit of each token that has been generated: once, and for each time.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// Added to the logits, by token.
  std::map<int64_t, float> logit_bias{};
  /// Runs of tokens that end the text, and are not part of it.
  std::vector<std::vector<int64_t>> stop_sequences{};
  /// Gives each token its log-probability, and those of so many of the likeliest. They are the model's own, from before
  /// any penalty or temperature.
  std::optional<int64_t> logprobs{};
  /// Returns the tokens that may come next. It is given the prompt's index in the batch and the text so far, with its
  /// prompt, and is called on the thread that asks for the token.
  std::function<std::vector<int64_t>(size_t prompt_index, std::span<const int64_t> tokens)> prefix_allowed_tokens_fn{};

  /// Above 1, the text is the best that a beam search finds. Its log-probability is divided by its length to this
  /// power.
  int64_t num_beams = 1;
  float length_penalty = 1;
  /// The samples or beams of each prompt that `complete` and `generate_batch` return.
  int64_t num_return_sequences = 1;
  /// Guesses up to so many tokens from an earlier match in the text, and checks them in one step.
  int64_t prompt_lookup_num_tokens = 0;
};

struct GeneratedToken {
  int64_t id = 0;
  /// These need `GenerationOptions::logprobs`. The likeliest token is first.
  std::optional<float> logprob{};
  std::vector<std::pair<int64_t, float>> top_logprobs{};
};

struct Completion {
  std::vector<GeneratedToken> tokens{};
  /// The token that ended the text. Absent if it ran out of room instead.
  std::optional<int64_t> stop_token{};
};

struct GeneratorOptions {
  /// Replaces the limit that the configuration files beside the model state.
  std::optional<int64_t> max_length{};
  /// The most bytes of keys and values. The default is what one text of full length takes, or 1 GiB if that is more.
  std::optional<size_t> kv_cache_limit{};
  /// kFloat32, kFloat16 or kInt8. The default is the model's own.
  std::optional<DataType> kv_cache_type{};
};

struct KvCacheUsage {
  size_t in_use = 0;    ///< The bytes of the pages of live texts.
  size_t reserved = 0;  ///< With the pages of earlier texts, which later prompts may reuse.
  size_t limit = 0;
  /// Both count from the loading of the model.
  int64_t reused_tokens = 0;
  int64_t preemptions = 0;
};

/// One text in the making. It is live from the first call of `next` to its end, and may outlive its Generator.
class FERRULE_API TokenStream {
 public:
  TokenStream(TokenStream&&) noexcept;
  TokenStream& operator=(TokenStream&&) noexcept;
  ~TokenStream();

  /// Computes the next token. Absent once the text has ended. A call that was cancelled may be made again.
  std::optional<int64_t> next(const RunOptions& options = {});
  std::optional<GeneratedToken> next_with_logprobs(const RunOptions& options = {});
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
  /// The same, with all the options of a Generator's own.
  static Generator load(const std::filesystem::path& path, const Options& options,
                        const GeneratorOptions& generator_options);

  /// The most tokens that the decoder can read, if that is known.
  std::optional<int64_t> max_length() const;
  /// Empty if the model has no encoder.
  std::vector<ValueSpec> encoder_inputs() const;
  /// Whether the form of the model's attention lets keys and values stay where they are. If not, each token copies
  /// them.
  bool keeps_cache_in_place() const;
  /// Whether live texts share their steps and a paged KV cache. If not, the verbose log has said why.
  bool shares_steps() const;
  /// All zeros unless they do.
  KvCacheUsage kv_cache_usage() const;

  /// What the encoder and the decoders have recorded since the last call. Throws unless the options had `profiling`.
  Profile take_profile() const;

  /// Checks the arguments, and computes nothing yet. With an encoder, an empty prompt stands for the model's start
  /// token, and the encoder's attention mask may be left out.
  TokenStream stream(std::span<const int64_t> prompt, const GenerationOptions& options = {},
                     const NamedValues& encoder_inputs = {}) const;
  /// All the tokens of such a stream.
  std::vector<int64_t> generate(std::span<const int64_t> prompt, const GenerationOptions& options = {},
                                const NamedValues& encoder_inputs = {}, const RunOptions& run_options = {}) const;
  /// Makes the texts of all the prompts together: `num_return_sequences` for the first, then those for the next. With
  /// an encoder, each prompt has inputs of its own.
  std::vector<Completion> complete(std::span<const std::vector<int64_t>> prompts, const GenerationOptions& options = {},
                                   std::span<const NamedValues> encoder_inputs = {},
                                   const RunOptions& run_options = {}) const;
  /// The token ids of those.
  std::vector<std::vector<int64_t>> generate_batch(std::span<const std::vector<int64_t>> prompts,
                                                   const GenerationOptions& options = {},
                                                   std::span<const NamedValues> encoder_inputs = {},
                                                   const RunOptions& run_options = {}) const;

 private:
  friend class TokenStream;
  struct Impl;

  Generator() = default;

  std::shared_ptr<Impl> impl_;
};

}  // namespace ferrule
