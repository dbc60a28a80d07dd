// Holding a model to its Limits. Each error names the limit to raise.
#pragma once

#include <span>
#include <string_view>

#include "ferrule/data_type.h"
#include "ferrule/limits.h"

namespace ferrule {

void require_within(const Limits& limits, DataType type, std::span<const int64_t> shape);
/// For memory that has no shape. `what` names it.
void require_within(const Limits& limits, size_t bytes, std::string_view what);

/// The field of that name. Throws, with a list of the names, if there is none.
size_t& limit_named(Limits& limits, std::string_view name);

}  // namespace ferrule
