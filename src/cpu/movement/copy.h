#pragma once

#include "cpu/common/cores.h"
#include "cpu/common/matrix_walk.h"

namespace ferrule::cpu {

/// Copies an array of any type between two layouts. Source strides may be zero or negative.
class Copy {
 public:
  Copy(const Shape& shape, size_t element_size, const Strides& source, const Strides& target);

  void run(const Cores& cores, const void* source, void* target) const;

 private:
  size_t element_size_;
  MatrixWalk walk_;
};

}  // namespace ferrule::cpu
