#pragma once

#include <filesystem>
#include <set>

#include "ferrule/engine.h"

namespace ferrule {

/// A compiled decoder, and what its inputs and outputs are for. Its logits are those of the last position, as floats.
struct Decoder {
  enum class Role : uint8_t {
    kTokens,
    kMask,
    kPositions,
    kLogitsToKeep,
    kEncoderStates,
    kEncoderMask,
  };

  struct Input {
    ValueSpec spec;
    Role role;
  };

  /// Something that one step leaves for the next.
  struct State {
    std::string name{};     ///< The same in each decoder of an export.
    std::string past{};     ///< The name of its input. Empty in a decoder without a past.
    std::string present{};  ///< That of its output. Empty if it never changes, as for attention to the encoder.
    DataType type = DataType::kUndefined;
    Shape empty_shape{};  ///< Before the first token.
    bool is_in_place = false;
  };

  Engine engine;
  std::string logits{};
  std::vector<Input> inputs{};
  std::vector<State> states{};
};

/// An export has a decoder without a past, one with a past, or both. A merged one has both in one engine.
struct Decoders {
  void load(const std::filesystem::path& path, const Options& options);

  std::optional<Decoder> without_past;
  std::optional<Decoder> with_past;
  /// A text that reaches one of these lengths must be read from its start, and at least that far in one step.
  std::set<int64_t> length_thresholds;
  /// Whether one scale is taken over all the tokens of a step, so that the prefill must not be cut into chunks.
  bool is_dynamically_quantized = false;
};

}  // namespace ferrule
