// Kernels that move elements, or pick them by index.
#pragma once

#include "cuda/kernels/array.h"

namespace ferrule::cuda {

struct Copy {
  Walk walk;
  int element_size = 0;
  Array source;
  Array target;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps position = walk.position(index);
    move_element(element_size, source, walk.offset(position, source.steps), target,
                 walk.offset(position, target.steps));
  }
};

/// The axes of an array that a tuple of indices picks along.
struct PickedAxes {
  int count = 1;
  Steps sizes{};
  Steps strides{};
  int64_t tuple_step = 0;  ///< From one index of a tuple to the next.

  /// Adds the picked element's offset, unless an index is out of range.
  FERRULE_ON_ANY_DEVICE bool pick(const Array& indices, int64_t tuple, const Fault& fault, int64_t& offset) const {
    for (int axis = 0; axis < count; ++axis) {
      auto index = indices.load<int64_t>(tuple + axis * tuple_step);
      if (!fault.admits(index, sizes[axis])) return false;
      offset += index * strides[axis];
    }
    return true;
  }
};

/// Gather, GatherElements and GatherND, which differ only in their strides.
struct Gather {
  Walk walk;
  int element_size = 0;
  PickedAxes picked;
  Array data;
  Array indices;
  Array result;
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps position = walk.position(index);
    int64_t from = walk.offset(position, data.steps);
    if (picked.pick(indices, walk.offset(position, indices.steps), fault, from))
      move_element(element_size, data, from, result, walk.offset(position, result.steps));
  }
};

/// Updates that might meet lie on one line, which one thread takes in order. Atomic sums would differ from run to run.
struct Scatter {
  LineWalk walk;
  int element_size = 0;
  bool adds_floats = false;
  PickedAxes picked;
  Lines updates;
  Lines indices;
  Lines result;
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.apart.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps line = walk.apart.position(index);
    for (int64_t i = 0; i < walk.along.count; ++i) {
      int64_t to = walk.start(result, line);
      if (!picked.pick(indices, walk.start(indices, line) + walk.place(indices, i), fault, to)) continue;
      const int64_t from = walk.start(updates, line) + walk.place(updates, i);
      if (adds_floats) {
        result.at<float>(to) += updates.at<float>(from);
      } else {
        move_element(element_size, updates, from, result, to);
      }
    }
  }
};

/// TensorScatter: a cache, with new positions in the place of some.
struct UpdateCache {
  Walk walk;
  int64_t capacity = 0;
  int64_t new_positions = 0;
  int64_t update_step = 0;  ///< From one of those to the next.
  bool is_circular = false;
  int element_size = 0;
  Array cache;
  Array update;
  Array starts;          ///< Or omitted.
  Steps position_steps;  ///< They give an element's position in the cache.
  Array result;
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps position = walk.position(index);
    const int64_t start = starts.data ? starts.load<int64_t>(walk.offset(position, starts.steps)) : 0;
    if (start < 0 || (!is_circular && start > capacity - new_positions)) return fault.raise();
    const int64_t place = (walk.offset(position, position_steps) + capacity - start % capacity) % capacity;
    const int64_t to = walk.offset(position, result.steps);
    if (place < new_positions) {
      move_element(element_size, update, walk.offset(position, update.steps) + place * update_step, result, to);
    } else {
      move_element(element_size, cache, walk.offset(position, cache.steps), result, to);
    }
  }
};

/// RotaryEmbedding. The steps of `x` are for [batch, tokens, heads, features], and the result lies densely so.
struct Rotate {
  int64_t tokens = 0;  ///< Of one sequence.
  int64_t all_tokens = 0;
  int64_t heads = 0;
  int64_t features = 0;
  int64_t pairs = 0;
  int64_t table_rows = 0;
  int64_t position_count = 0;
  bool is_interleaved = false;
  Array x;
  Array cosines;  ///< These three are dense.
  Array sines;
  Array positions;  ///< Or omitted.
  Array result;
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return all_tokens * heads * features; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const int64_t feature = index % features;
    const int64_t token = index / features / heads;
    const int64_t head =
        token / tokens * x.steps[0] + token % tokens * x.steps[1] + index / features % heads * x.steps[2];
    const float own = x.real(head + feature * x.steps[3]);
    if (feature >= 2 * pairs) return result.set_real(index, own);
    int64_t row = positions.data ? positions.load<int64_t>(token % position_count) : token % table_rows;
    if (!fault.admits(row, table_rows)) return;
    const bool is_first = is_interleaved ? feature % 2 == 0 : feature < pairs;
    const int64_t distance = is_interleaved ? 1 : pairs;
    const float other = x.real(head + (is_first ? feature + distance : feature - distance) * x.steps[3]);
    const int64_t angle = row * pairs + (is_interleaved ? feature / 2 : is_first ? feature : feature - pairs);
    result.set_real(index, own * cosines.real(angle) + (is_first ? -other : other) * sines.real(angle));
  }
};

/// Resizes one axis. Each of its outputs has `taps` offsets into the source, and as many weights.
struct Resample {
  Walk walk;
  int64_t taps = 1;
  Array source;
  Array offsets;
  Array weights;
  Array result;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps position = walk.position(index);
    const int64_t line = walk.offset(position, source.steps);
    const int64_t first = walk.offset(position, offsets.steps);
    float sum = 0;
    for (int64_t tap = first; tap < first + taps; ++tap) {
      const float weight = weights.at<float>(tap);
      if (weight != 0) sum += weight * source.real(line + offsets.at<int64_t>(tap));
    }
    result.set_real(walk.offset(position, result.steps), sum);
  }
};

/// The terms of NegativeLogLikelihoodLoss, and the weight of each.
struct Likelihood {
  Walk walk;
  int64_t classes = 0;
  int64_t class_step = 0;
  bool ignores = false;
  int64_t ignored = 0;
  Array logs;
  Array targets;
  Array class_weights;  ///< Dense, or omitted.
  Array losses;
  Array weights;
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return walk.count; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const Steps position = walk.position(index);
    auto target = targets.load<int64_t>(walk.offset(position, targets.steps));
    float weight = 0;
    float loss = 0;
    if (!(ignores && target == ignored) && fault.admits(target, classes)) {
      weight = class_weights.data ? class_weights.at<float>(target) : 1;
      loss = -weight * logs.at<float>(walk.offset(position, logs.steps) + target * class_step);
    }
    losses.at<float>(walk.offset(position, losses.steps)) = loss;
    weights.at<float>(walk.offset(position, weights.steps)) = weight;
  }
};

}  // namespace ferrule::cuda
