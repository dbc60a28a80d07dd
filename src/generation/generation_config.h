#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "ferrule/logger.h"

namespace ferrule {

/// What a model's authors ask of its texts, under transformers' names. Lengths and positions count the prompt.
struct GenerationConfig {
  /// Reads the folder of an export, and warns of the keys that would change the tokens but are not obeyed.
  /// `model_limit` is the most tokens that the model can read.
  static GenerationConfig read(const std::filesystem::path& folder, std::optional<int64_t> model_limit,
                               const Logger& logger);

  float repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  int64_t min_length = 0;
  std::vector<int64_t> suppress_tokens{};
  std::vector<int64_t> begin_suppress_tokens{};
  /// For some positions, the only tokens that may stand there. It holds forced_bos_token_id and forced_decoder_ids.
  std::map<int64_t, std::vector<int64_t>> forced_tokens{};
  /// Whisper's token that follows the forced ones when it is given no prompt.
  std::optional<int64_t> no_timestamps_token{};
  std::vector<int64_t> forced_eos_tokens{};
  /// These two say where that is forced, if the caller does not.
  std::optional<int64_t> max_new_tokens{};
  std::optional<int64_t> max_length{};
};

}  // namespace ferrule
