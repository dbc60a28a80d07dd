// Between a padded batch, [batch, tokens, features], and some of its rows laid end to end, [1, kept, features].
// `kept` lists those rows in rising order, counting through the whole batch. It starts with row 0.
#pragma once

#include "graph/builder.h"
#include "ops/registry.h"

namespace ferrule {

/// Whether the node is either of the two. One whose result is as large as its input only reshapes it.
bool packs_or_unpacks_rows(const Operation& operation);

Edge* build_pack_rows(const GraphBuilder& build, Edge* padded, Edge* kept);
/// `padded_shape` starts with the batch and the tokens. A row that was left out gets the values of the kept row before
/// it: zeros could turn into NaN, which a weight of 0 does not take out.
Edge* build_unpack_rows(const GraphBuilder& build, Edge* packed, Edge* kept, Edge* padded_shape);

void add_packed_row_ops(Registry& registry);

}  // namespace ferrule
