#pragma once

#include "train/tape.h"

namespace ferrule::train {

/// Adds the gradient of the outputs' sum to `grad` of each leaf that requires it.
void accumulate_gradients(const Tensors& outputs, GradOptions options);

/// The gradients of a record's inputs, from those of its outputs, of which some may be undefined. Those that are not
/// wanted are undefined, and so are those that are zero everywhere.
Tensors differentiate(const std::shared_ptr<Record>& record, const Tensors& gradients, const SmallVector<bool>& wanted);

}  // namespace ferrule::train
