#pragma once

#include "core/function_ref.h"
#include "graph/builder.h"

namespace ferrule {

/// `select(logits)`, where that picks positions along axis 1, with the selection moved up as far as the nodes work by
/// position. The logits of a whole prompt would be a large share of a small model's work.
Edge* at_selected_positions(const GraphBuilder& build, Edge* logits, FunctionRef<Edge*(Edge*)> select);

}  // namespace ferrule
