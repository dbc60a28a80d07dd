#pragma once

#include "ferrule/model_info.h"
#include "ferrule/value.h"

namespace ferrule {

/// The value with its tensors contiguous. Throws if it does not have the kind, type and fixed sizes that are declared.
Value checked_input(const ValueSpec& spec, const Value& value);

}  // namespace ferrule
