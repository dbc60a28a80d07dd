// Runs a body once for each sequence of a PagedBatch. It stands for the parts of a decoder that read something of the
// sequence's own: a recurrent state, or the keys and values of the encoder.
//
// The node's inputs are the batch, and then tensors in which the new tokens of all sequences lie end to end. So do they
// in its outputs. Only a Generator builds it.
#pragma once

#include "graph/builder.h"
#include "ops/registry.h"

namespace ferrule {

struct ForEachSequenceAttributes {
  /// The axes of the tokens: in the inputs after the batch, and in the outputs.
  Shape input_axes;
  Shape output_axes;
  /// The body's further inputs, as positions among a sequence's `values`.
  Shape values;
  /// Its further outputs, as positions in a sequence's `next_state`.
  Shape states;

  static ForEachSequenceAttributes of(const Attributes& attributes);
};

bool is_for_each_sequence(const Operation& operation);
std::vector<Edge*> build_for_each_sequence(const GraphBuilder& build, std::vector<Edge*> inputs, Graph body,
                                           const ForEachSequenceAttributes& attributes);
void add_for_each_sequence_op(Registry& registry);

}  // namespace ferrule
