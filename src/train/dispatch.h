// The one way in which an operator runs eagerly.
#pragma once

#include "core/check.h"
#include "core/strided.h"
#include "ferrule/operations.h"
#include "ops/inference.h"
#include "train/tape.h"

namespace ferrule::train {

/// Whether its results do not depend on the elements of its inputs, and so have no history.
bool ignores_elements(const OpDef& def);

/// Runs an operation, and adds it to the history and to the trace. An omitted input is undefined.
Tensors run(const Operation& operation, std::span<const Tensor> inputs, size_t num_outputs = 1);

/// A standard operator with one output.
Tensor op(std::string_view op_type, std::initializer_list<Tensor> inputs, Attributes attributes = {});
/// The same for one of ops/fused/gradients.h.
Tensor own_op(std::string_view op_type, std::initializer_list<Tensor> inputs, Attributes attributes = {});
Tensors own_ops(std::string_view op_type, std::span<const Tensor> inputs, Attributes attributes, size_t num_outputs);
/// Runs the operators that an operator is defined in, so that each records its own history.
Tensors run_expansion(const Operation& operation, std::span<const Tensor> inputs, size_t num_outputs,
                      Composites composites);

}  // namespace ferrule::train
