// What a Generator gives an exported decoder.
#pragma once

#include "generation/decoder.h"
#include "graph/graph.h"

namespace ferrule {

/// What is known of an input when the batch is one text.
ValueInfo info_for_one_text(const ValueSpec& spec);

/// A mask of ones or the positions, for `count` tokens after `past`. For any other role it is ones for the new tokens.
Tensor value_for(const Decoder::Input& input, int64_t past, int64_t count);

/// GroupQueryAttention may evict keys from its past. A Generator manages its own cache, and needs each key where its
/// position says.
void stop_evictions(Graph& graph);

}  // namespace ferrule
