// Cuts an exported decoder in two, so that one step can serve many sequences.
//
// The prologue is all that follows from a sequence's lengths alone: positions, rotary tables and masks. It runs for
// each sequence. The layers run once, on the new tokens of all, with a PagedAttention in place of each attention.
#pragma once

#include <variant>

#include "generation/decoder.h"
#include "graph/model.h"

namespace ferrule {

struct PagedModel {
  /// The inputs of the layers. After these comes one for each of `token_axes`.
  enum LayersInput : uint8_t { kTokens, kBatch, kLogitRows, kFirstFromPrologue };

  struct Layer {
    int64_t mask;  ///< As in PagedAttentionAttributes.
    int64_t window;
  };

  /// What the prologue is given for one sequence.
  std::vector<Value> prologue_inputs(int64_t past, int64_t count) const;

  std::vector<Decoder::Input>
      roles;  ///< Of the prologue's inputs. Its last is as long as the past, and has no elements.
  /// Its first outputs are joined along their `token_axes` for the layers. The others are the masks.
  Graph prologue;
  std::vector<int64_t> token_axes;
  Model layers;  ///< Its one output is float [1, rows, vocabulary].
  std::vector<Layer> attentions;
  DataType cache_type = DataType::kFloat32;
  size_t page_bytes = 0;
  std::set<int64_t> length_thresholds;
};

/// Or else the reason why the model's sequences must run one at a time. Without a `cache_type`, it is the model's own.
std::variant<PagedModel, std::string> rewrite_for_paging(const Model& source, const Options& options,
                                                         std::optional<DataType> cache_type);

}  // namespace ferrule
