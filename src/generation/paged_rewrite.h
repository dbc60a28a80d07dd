// Cuts an exported decoder in two, so that one step can serve many sequences.
//
// The prologue is all that follows from a sequence's lengths alone: positions, rotary tables and masks. It runs for
// each sequence. The layers run once, on the new tokens of all, with a PagedAttention in place of each attention to the
// past, and a ForEachSequence around whatever reads a recurrent state or the encoder.
#pragma once

#include <variant>

#include "core/paged_batch.h"
#include "generation/decoder.h"
#include "graph/model.h"

namespace ferrule {

struct PagedModel {
  /// The inputs of the layers. After these comes one for each of `token_axes`.
  enum LayersInput : uint8_t { kTokens, kBatch, kLogitRows, kFirstFromPrologue };

  struct Layer {
    static constexpr int64_t kNone = PagedAttentionAttributes::kNone;

    int64_t mask;  ///< Its position among a sequence's values.
    int64_t window;
    int64_t kv_heads;
    PlainKvPage page;  ///< Of one of them. The CPU lays the same out as its GEMMs read it.
  };

  /// What the prologue is given for one sequence. An empty `state` is that before the first token.
  std::vector<Value> prologue_inputs(int64_t past, int64_t count, std::span<const Tensor> encoded,
                                     std::span<const Tensor> state) const;

  std::vector<Decoder::Input> roles;
  /// Its inputs are the `roles`, one that is as long as the past and has no elements, the results of `projections`,
  /// and the recurrent state. Its first outputs are joined along their `token_axes` for the layers. The others are the
  /// sequence's values.
  Graph prologue;
  std::vector<int64_t> token_axes;
  Model layers;  ///< Its one output is float [1, rows, vocabulary].
  std::vector<Layer> attentions;
  std::vector<Tensor> initial_state;
  /// With an encoder, it makes of that one's states and mask all that the decoder reads of them.
  std::optional<Model> projections;
  std::set<int64_t> length_thresholds;
};

/// Or else the reason why the model's sequences must run one at a time. The two decoders may be the same merged one.
/// Without a `cache_type`, it is the model's own.
std::variant<PagedModel, std::string> rewrite_for_paging(const Model& with_past, const Model& without_past,
                                                         const Options& options, std::optional<DataType> cache_type);

}  // namespace ferrule
