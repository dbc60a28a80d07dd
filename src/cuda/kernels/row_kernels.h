// Reductions, softmax and the normalizations, each with a block to a line.
#pragma once

#include "cuda/kernels/block.h"

namespace ferrule::cuda {

/// The rows are the lines of a walk.
struct OverLines {
  LineWalk walk;

  FERRULE_ON_ANY_DEVICE int64_t rows() const { return walk.apart.count; }
  FERRULE_ON_ANY_DEVICE int64_t row_length() const { return walk.along.count; }
};

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin, kProduct, kL1, kL2, kSumOfSquares, kLogSum, kLogSumExp };

/// As float or as int64_t. Integers take only sums and extremes, of rows that are not empty.
template <class T>
struct Reduce : OverLines {
  Reduction reduction = Reduction::kSum;
  Lines x;
  Lines result;

  template <class Block, class Value>
  FERRULE_ON_ANY_DEVICE float of_floats(const Block& block, Value value) const {
    const int64_t length = row_length();
    const auto square = [&](int64_t i) { return value(i) * value(i); };
    switch (reduction) {
      case Reduction::kSum: return sum_over(block, length, value);
      case Reduction::kMean: return sum_over(block, length, value) / static_cast<float>(length);
      case Reduction::kMax: return maximum_over(block, length, value);
      case Reduction::kMin: return -maximum_over(block, length, [&](int64_t i) { return -value(i); });
      case Reduction::kProduct: return block.reduce(length, 1.0F, value, [](float a, float b) { return a * b; });
      case Reduction::kL1: return sum_over(block, length, [&](int64_t i) { return fabsf(value(i)); });
      case Reduction::kL2: return sqrtf(sum_over(block, length, square));
      case Reduction::kSumOfSquares: return sum_over(block, length, square);
      case Reduction::kLogSum: return logf(sum_over(block, length, value));
      case Reduction::kLogSumExp: break;
    }
    const float largest = maximum_over(block, length, value);
    if (fabsf(largest) == kFloatInfinity) return largest;
    return largest + logf(sum_over(block, length, [&](int64_t i) { return expf(value(i) - largest); }));
  }

  template <class Block, class Value>
  FERRULE_ON_ANY_DEVICE int64_t of_integers(const Block& block, Value value) const {
    const Reduction kind = reduction;
    return block.reduce(row_length(), kind == Reduction::kSum ? 0 : value(0), value, [kind](int64_t a, int64_t b) {
      if (kind == Reduction::kSum) return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
      return kind == Reduction::kMax ? larger(a, b) : smaller(a, b);
    });
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t row, const Block& block) const {
    const Steps line = walk.apart.position(row);
    const int64_t start = walk.start(x, line);
    const auto value = [&](int64_t i) { return x.template load<T>(start + walk.place(x, i)); };
    T total;
    if constexpr (std::is_integral_v<T>) {
      total = of_integers(block, value);
    } else {
      total = of_floats(block, value);
    }
    block.for_each(1, [&](int64_t) { result.store(walk.start(result, line), total); });
  }
};

/// ArgMax and ArgMin. NaN is more extreme than any number.
struct ArgExtreme : OverLines {
  struct Candidate {
    float value;
    int64_t index;  ///< -1 for none.
  };

  float sign = 1;
  bool prefers_last = false;
  Lines x;
  Lines result;

  FERRULE_ON_ANY_DEVICE bool beats(const Candidate& a, const Candidate& b) const {
    if (a.index < 0 || b.index < 0) return b.index < 0;
    if (is_nan(a.value) != is_nan(b.value)) return is_nan(a.value);
    if (a.value > b.value || a.value < b.value) return a.value > b.value;
    return (a.index > b.index) == prefers_last;
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t row, const Block& block) const {
    const Steps line = walk.apart.position(row);
    const int64_t start = walk.start(x, line);
    const Candidate best = block.reduce(
        row_length(), Candidate{0, -1},
        [&](int64_t i) { return Candidate{sign * x.real(start + walk.place(x, i)), i}; },
        [&](const Candidate& a, const Candidate& b) { return beats(a, b) ? a : b; });
    block.for_each(1, [&](int64_t) { result.at<int64_t>(walk.start(result, line)) = best.index; });
  }
};

struct Softmax : OverLines {
  bool takes_log = false;
  Lines x;
  Lines result;

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t row, const Block& block) const {
    const Steps line = walk.apart.position(row);
    const int64_t from = walk.start(x, line);
    const int64_t to = walk.start(result, line);
    const auto value = [&](int64_t i) { return x.real(from + walk.place(x, i)); };
    const float largest = maximum_over(block, row_length(), value);
    const auto shifted = [&](int64_t i) { return value(i) - largest; };
    const auto store = [&](int64_t i, float y) { result.set_real(to + walk.place(result, i), y); };
    if (!takes_log) {
      const float sum = sum_over(block, row_length(), [&](int64_t i) { return expf(shifted(i)); });
      return block.for_each(row_length(), [&](int64_t i) { store(i, expf(shifted(i)) / sum); });
    }
    // The 1 of the largest element would round the small terms away.
    const float peaks = sum_over(block, row_length(), [&](int64_t i) { return shifted(i) == 0 ? 1.0F : 0.0F; });
    const float rest = sum_over(block, row_length(), [&](int64_t i) { return shifted(i) == 0 ? 0 : expf(shifted(i)); });
    const float log_sum = log1pf(peaks - 1 + rest);
    block.for_each(row_length(), [&](int64_t i) { store(i, shifted(i) - log_sum); });
  }
};

/// The normalizations that take their statistics from the input.
struct Normalize : OverLines {
  bool is_centered = true;
  float epsilon = 0;
  Lines x;
  Lines scale;
  Lines bias;
  Lines result;

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t row, const Block& block) const {
    const Steps line = walk.apart.position(row);
    const auto reader = [&](const Lines& lines) {
      return [&, start = walk.start(lines, line)](int64_t i) { return lines.real(start + walk.place(lines, i)); };
    };
    const auto x_at = reader(x);
    const auto scale_at = reader(scale);
    const auto bias_at = reader(bias);
    const int64_t to = walk.start(result, line);
    const int64_t length = row_length();
    const auto mean_of = [&](auto value) { return sum_over(block, length, value) / static_cast<float>(length); };
    const float mean = is_centered ? mean_of(x_at) : 0;
    const auto centered = [&](int64_t i) { return x_at(i) - mean; };
    const float gain = 1 / sqrtf(mean_of([&](int64_t i) { return centered(i) * centered(i); }) + epsilon);
    block.for_each(length, [&](int64_t i) {
      result.set_real(to + walk.place(result, i), centered(i) * gain * scale_at(i) + (bias.data ? bias_at(i) : 0));
    });
  }
};

}  // namespace ferrule::cuda
