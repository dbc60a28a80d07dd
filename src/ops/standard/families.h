// The operators of the default domain. Each family has a file of its name.
#pragma once

#include "ops/registry.h"

namespace ferrule {

void add_conditional_ops(Registry& registry);
void add_reshape_ops(Registry& registry);

inline void add_standard_ops(Registry& registry) {
  add_conditional_ops(registry);
  add_reshape_ops(registry);
}

}  // namespace ferrule
