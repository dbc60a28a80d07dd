#pragma once

#include <span>
#include <vector>

#include "cpu/common/simd_kernels.h"

namespace ferrule::cpu {

/// Looks at a matrix of weights before a kernel rounds each of them, and each input, relative to its neighbours along
/// the depth. That is as accurate as rounding each by itself if all terms of a sum count about as much.
///
/// A row of small weights may meet large inputs, as with features that were never scaled. So each row gets a scale,
/// which is moved from the weights to the inputs. A column of mostly zeros may pick small inputs from among large ones,
/// and no scale mends that.
class WeightSurvey {
 public:
  WeightSurvey(int64_t depth, int64_t cols);

  /// Takes in a block of the matrix, or of its transpose.
  void add(const SimdKernels& simd, Rows block, Range rows, Range cols, bool is_transposed);
  /// Writes a scale for each row. Returns false if the matrix is sparse, or its weights are not of a moderate size.
  bool find_row_scales(std::span<float> scales) const;

 private:
  struct Tally {
    std::vector<float> magnitudes;
    std::vector<float> nonzeros;
  };

  Tally of_rows_;
  Tally of_cols_;
};

}  // namespace ferrule::cpu
