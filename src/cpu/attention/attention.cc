#include "cpu/attention/attention.h"

#include <algorithm>
#include <cmath>

namespace ferrule::cpu {

float softmax_denominator(const AttentionHead& head, float maximum, float sum) {
  return head.sink == -kInfinity ? sum : sum + std::exp(head.sink - maximum);
}

bool UndefinedRowWriter::is_masked(int64_t query) const {
  for (int64_t key = head_.visible.begin(query); key < head_.visible.end(query); ++key) {
    const auto hides = [&](const MatrixOperand& addend) { return *addend.from(query, key).rows().data == -kInfinity; };
    if (std::none_of(head_.scores.begin() + 1, head_.scores.end(), hides)) return false;
  }
  return true;
}

bool UndefinedRowWriter::write(int64_t query, float sum, float* row) {
  if (sum > 0 || rule_ == UndefinedRows::kNaN || (rule_ == UndefinedRows::kZeroIfMasked && !is_masked(query)))
    return false;
  if (zero_weighted_) {
    std::copy_n(zero_weighted_, value_depth_, row);
    return true;
  }
  std::fill_n(row, value_depth_, 0.0F);
  if (rule_ == UndefinedRows::kZeroIfMasked) return true;
  for (int64_t key = 0; key < head_.visible.count; ++key) {
    const float* const value = head_.values.from(key, 0).rows().data;
    for (int64_t i = 0; i < value_depth_; ++i) row[i] += 0 * value[i * head_.values.col_step];
  }
  zero_weighted_ = row;
  return true;
}

}  // namespace ferrule::cpu
