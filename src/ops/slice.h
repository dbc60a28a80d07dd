// Which elements a Slice takes.
#pragma once

#include "ferrule/tensor.h"

namespace ferrule {

/// Output index `i` reads input index `start + i * step`. The step is 1 unless the count is 2 or more.
struct SliceAxis {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

/// One entry for each axis of the data. `axes` and `steps` may be null.
SmallVector<SliceAxis> make_slice(const Shape& data, const Tensor& starts, const Tensor& ends, const Tensor* axes,
                                  const Tensor* steps);

}  // namespace ferrule
