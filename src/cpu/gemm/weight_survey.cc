#include "cpu/gemm/weight_survey.h"

#include <algorithm>

namespace ferrule::cpu {
namespace {

// These leave room for any product of scales.
constexpr float kLeastScale = 1e-25F;
constexpr float kLargestScale = 1e12F;
constexpr float kLeastDensity = 0.75F;

}  // namespace

WeightSurvey::WeightSurvey(int64_t depth, int64_t cols)
    : of_rows_{std::vector<float>(depth), std::vector<float>(depth)},
      of_cols_{std::vector<float>(cols), std::vector<float>(cols)} {}

void WeightSurvey::add(const SimdKernels& simd, Rows block, Range rows, Range cols, bool is_transposed) {
  const auto from = [](Tally& tally, int64_t first) {
    return Magnitudes{&tally.magnitudes[first], &tally.nonzeros[first]};
  };
  is_transposed ? simd.tally(block, cols.size(), rows.size(), from(of_cols_, cols.begin), from(of_rows_, rows.begin))
                : simd.tally(block, rows.size(), cols.size(), from(of_rows_, rows.begin), from(of_cols_, cols.begin));
}

bool WeightSurvey::find_row_scales(std::span<float> scales) const {
  float rows_in_use = 0;
  for (size_t row = 0; row < scales.size(); ++row) {
    const float count = of_rows_.nonzeros[row];
    scales[row] = count == 0 ? 0 : std::max(of_rows_.magnitudes[row] / count, kLeastScale);
    if (!(scales[row] < kLargestScale)) return false;
    rows_in_use += count == 0 ? 0 : 1;
  }
  return std::ranges::none_of(of_cols_.nonzeros,
                              [&](float count) { return count > 0 && count < kLeastDensity * rows_in_use; });
}

}  // namespace ferrule::cpu
