// Kernels in which the threads of a block work on one row together. Every thread makes the same calls of the Block:
//
//   for_each(count, body)                     shares out body(i), and waits for all of it
//   reduce(count, identity, value, combine)   combines value(i) in an order that only `count` decides, for all threads
//   scratch()                                 the block's own memory, of the kernel's `scratch_floats()`
#pragma once

#include "cuda/kernels/elementwise.h"

namespace ferrule::cuda {

/// The threads of a block.
inline constexpr int kFewLanes = 32;
inline constexpr int kManyLanes = 256;
constexpr int lanes_for(int64_t row_length) { return row_length <= 2 * kFewLanes ? kFewLanes : kManyLanes; }

template <class Block, class Value>
FERRULE_ON_ANY_DEVICE float sum_over(const Block& block, int64_t count, Value value) {
  return block.reduce(count, 0.0F, value, [](float a, float b) { return a + b; });
}

template <class Block, class Value>
FERRULE_ON_ANY_DEVICE float maximum_over(const Block& block, int64_t count, Value value) {
  return block.reduce(count, -kFloatInfinity, value, [](float a, float b) { return larger(a, b); });
}

/// The rows are the lines of a walk.
struct OverLines {
  LineWalk walk;

  FERRULE_ON_ANY_DEVICE int64_t rows() const { return walk.apart.count; }
  FERRULE_ON_ANY_DEVICE int64_t row_length() const { return walk.along.count; }
  FERRULE_ON_ANY_DEVICE static int64_t scratch_floats() { return 0; }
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
        [&](int64_t i) { return Candidate{sign * x.at<float>(start + walk.place(x, i)), i}; },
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
    const auto value = [&](int64_t i) { return x.at<float>(from + walk.place(x, i)); };
    const float largest = maximum_over(block, row_length(), value);
    const auto shifted = [&](int64_t i) { return value(i) - largest; };
    const auto output = [&](int64_t i) -> float& { return result.at<float>(to + walk.place(result, i)); };
    if (!takes_log) {
      const float sum = sum_over(block, row_length(), [&](int64_t i) { return expf(shifted(i)); });
      return block.for_each(row_length(), [&](int64_t i) { output(i) = expf(shifted(i)) / sum; });
    }
    // The 1 of the largest element would round the small terms away.
    const float peaks = sum_over(block, row_length(), [&](int64_t i) { return shifted(i) == 0 ? 1.0F : 0.0F; });
    const float rest = sum_over(block, row_length(), [&](int64_t i) { return shifted(i) == 0 ? 0 : expf(shifted(i)); });
    const float log_sum = log1pf(peaks - 1 + rest);
    block.for_each(row_length(), [&](int64_t i) { output(i) = shifted(i) - log_sum; });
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
    const auto element = [&](const Lines& lines, int64_t i) -> float& {
      return lines.at<float>(walk.start(lines, line) + walk.place(lines, i));
    };
    const int64_t length = row_length();
    const auto mean_of = [&](auto value) { return sum_over(block, length, value) / static_cast<float>(length); };
    const float mean = is_centered ? mean_of([&](int64_t i) { return element(x, i); }) : 0;
    const auto centered = [&](int64_t i) { return element(x, i) - mean; };
    const float gain = 1 / sqrtf(mean_of([&](int64_t i) { return centered(i) * centered(i); }) + epsilon);
    block.for_each(length, [&](int64_t i) {
      element(result, i) = centered(i) * gain * element(scale, i) + (bias.data ? element(bias, i) : 0);
    });
  }
};

/// A row is one query of one head. Its scores never leave the block's memory.
struct Attention {
  static constexpr int64_t kMaxKeys = 8192;
  static constexpr int kMaxMasks = 4;

  /// Along a line: `along[0]` goes from key to key, and `along[1]` through the features of one.
  Walk walk;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
  bool zeroes_nan = false;
  Formula scores;  ///< Of a product, which is operand 0, and of the masks.
  Lines query;
  Lines key;
  Lines value;
  std::array<Lines, kMaxMasks> masks;
  Lines result;

  FERRULE_ON_ANY_DEVICE int64_t rows() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE int64_t row_length() const { return keys; }
  FERRULE_ON_ANY_DEVICE int64_t scratch_floats() const { return keys; }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t row, const Block& block) const {
    const Steps position = walk.position(row);
    const auto start = [&](const Lines& lines) { return &lines.at<float>(walk.offset(position, lines.steps)); };
    const float* const q = start(query);
    const float* const k = start(key);
    const float* const v = start(value);
    float* const weights = block.scratch();
    block.for_each(keys, [&](int64_t i) {
      float product = 0;
      for (int64_t d = 0; d < depth; ++d) product += q[d * query.along[1]] * k[i * key.along[0] + d * key.along[1]];
      weights[i] = scores.evaluate([&](int operand) {
        if (operand == 0) return product;
        const Lines& mask = masks[operand - 1];
        return mask.load<float>(walk.offset(position, mask.steps) + i * mask.along[0]);
      });
    });
    const float largest = maximum_over(block, keys, [&](int64_t i) { return weights[i]; });
    const float sum = sum_over(block, keys, [&](int64_t i) { return expf(weights[i] - largest); });
    block.for_each(keys, [&](int64_t i) {
      const float weight = expf(weights[i] - largest) / sum;
      weights[i] = zeroes_nan && is_nan(weight) ? 0 : weight;
    });
    block.for_each(value_depth, [&](int64_t d) {
      float total = 0;
      for (int64_t i = 0; i < keys; ++i) total += weights[i] * v[i * value.along[0] + d * value.along[1]];
      start(result)[d * result.along[1]] = total;
    });
  }
};

}  // namespace ferrule::cuda
