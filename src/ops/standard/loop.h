// The settings of Loop and Scan.
#pragma once

#include "graph/graph.h"

namespace ferrule {

/// The iteration number and the condition are scalars, unless the body declares them as vectors of one element.
Shape loop_control_shape(const Attributes& attributes, size_t index);
/// Entry `index` of one of Scan's lists of axes and directions, which default to zeros.
int64_t scan_setting(const Attributes& attributes, std::string_view name, size_t index);
size_t count_scan_states(const Attributes& attributes, size_t inputs);

}  // namespace ferrule
