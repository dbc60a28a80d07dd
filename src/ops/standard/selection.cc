// Operators that pick elements by their values.
#include <algorithm>
#include <bit>
#include <numeric>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using ComparableTypes = Types<double, int64_t, uint64_t, std::string_view>;

// The elements in one of the ComparableTypes. A complex number becomes two.
Tensor comparable(KernelContext& context, const Tensor& tensor) {
  if (tensor.type() == DataType::kString || tensor.type() == DataType::kUInt64) return tensor;
  const Tensor parts = as_real_parts(tensor);
  return context.scratch_converted(parts, is_float(parts.type()) ? DataType::kFloat64 : DataType::kInt64);
}

Tensor take(const Tensor& x, size_t axis, std::span<const int64_t> positions) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(positions);
  Tensor y = Tensor::empty(x.type(), shape);
  const int64_t block = size_between(shape, axis + 1, shape.size());
  dispatch_by_size(element_size(x.type()), [&]<class T> {
    T* to = mutable_raw_elements<T>(y);
    for (const T *from = raw_elements<T>(x), *const end = to + y.size(); to != end; from += x.shape()[axis] * block) {
      for (const int64_t position : positions) to = std::copy_n(from + position * block, block, to);
    }
  });
  TensorInternals::own_strings(y);
  return y;
}

// Without a branch, which would be mispredicted as often as not.
template <class Test>
std::span<const int64_t> positions_where(KernelContext& context, int64_t count, Test test) {
  size_t total = 0;
  for (int64_t i = 0; i < count; ++i) total += test(i) ? 1 : 0;
  const std::span<int64_t> positions = context.scratch<int64_t>(static_cast<int64_t>(total));
  for (size_t i = 0, found = 0; found < total; found += test(i) ? 1 : 0, ++i)
    positions[found] = static_cast<int64_t>(i);
  return positions;
}

void top_k_rule(ShapeContext& context) {
  context.set_type(1, DataType::kInt64);
  require_class(context, 0, kNumbers);
  Dims shape = context.shape(0);
  Dim& size = shape[normalize_axis(context.attributes().as<TopKAttributes>().axis, shape.size())];
  const Dim k = single_element(context, 1, "k");
  check(!is_negative(k) && !(k.is_constant() && is_negative(size - k)), "cannot take {} of {} elements", k, size);
  size = k;
  context.set_shape(0, shape);
  context.set_shape(1, shape);
}

// An unsigned number that sorts as `sorts_before` does.
template <class T>
uint64_t sort_key(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<uint64_t>(double{x} + 0.0);  // The two zeros are equal.
    return is_nan(x) ? UINT64_MAX : bits ^ (static_cast<uint64_t>(static_cast<int64_t>(bits) >> 63) | kSign);
  } else {
    return static_cast<uint64_t>(x) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

// Keeps the `k` least keys that it is offered. Of equal ones, the earlier wins.
class LeastKeys {
 public:
  using Entry = std::pair<uint64_t, int64_t>;

  static int64_t room_for(int64_t k, int64_t offers) {
    return k <= kMostKeptInOrder ? k + 1 : std::min(2 * k, offers) + 1;
  }
  LeastKeys(std::span<Entry> room, int64_t k) : room_(room), k_(k) {}

  void offer(uint64_t key, int64_t index) {
    if (!has_cutoff_ || key < cutoff_) admit({key, index});
  }

  /// The index of an offer that a later one must beat.
  std::optional<int64_t> cutoff_index() const {
    return has_cutoff_ ? std::optional(room_[k_ - 1].second) : std::nullopt;
  }

  std::span<const Entry> sorted() {
    if (k_ > kMostKeptInOrder) {
      if (size_ > k_) prune();
      std::sort(room_.begin(), room_.begin() + k_);
    }
    return room_.first(k_);
  }

 private:
  static constexpr int64_t kMostKeptInOrder = 16;

  void admit(Entry entry) {
    int64_t place = size_++;
    for (; k_ <= kMostKeptInOrder && place > 0 && entry.first < room_[place - 1].first; --place)
      room_[place] = room_[place - 1];
    room_[place] = entry;
    if (size_ == std::ssize(room_)) prune();
  }

  void prune() {
    if (k_ > kMostKeptInOrder) std::nth_element(room_.begin(), room_.begin() + k_ - 1, room_.begin() + size_);
    size_ = k_;
    cutoff_ = room_[k_ - 1].first;
    has_cutoff_ = true;
  }

  std::span<Entry> room_;
  int64_t k_;
  int64_t size_ = 0;
  uint64_t cutoff_ = 0;
  bool has_cutoff_ = false;
};

constexpr int64_t kLongestShortLane = 64;  // `select_least` has a bit for each key.

// For a few of a few, as in the router of a mixture of experts. It takes no branch that a processor must guess.
void select_least(std::span<const uint64_t> keys, std::span<LeastKeys::Entry> least) {
  uint64_t left = UINT64_MAX;
  for (LeastKeys::Entry& entry : least) {
    int64_t best = std::countr_zero(left);
    uint64_t key = keys[best];
    for (int64_t i = 0; i < std::ssize(keys); ++i) {
      const uint64_t candidate = keys[i] | (((left >> i) & 1) - 1);
      best += (i - best) & -int64_t{candidate < key};
      key = std::min(key, candidate);
    }
    entry = {key, best};
    left &= ~(uint64_t{1} << best);
  }
}

// The results are sorted even when the attribute 'sorted' does not demand it.
void top_k_kernel(KernelContext& context) {
  constexpr int64_t kOffersPerKept = 32;
  constexpr int64_t kMostSelected = 4;
  const Tensor& x = context.input(0);
  const Tensor keys = x.type() == DataType::kFloat32 ? x : comparable(context, x);
  const int axis = normalize_axis(context.attributes().as<TopKAttributes>().axis, keys.shape().size());
  const int64_t k = context.output().dim(axis);
  const uint64_t reversal = context.attributes().flag("largest", true) ? UINT64_MAX : 0;
  const size_t size = element_size(x.type());
  const auto* const elements = raw_elements<std::byte>(x);
  auto* const values = mutable_raw_elements<std::byte>(context.output());
  int64_t* const indices = context.has_output(1) ? context.output(1).mutable_values<int64_t>().data() : nullptr;
  const WorkerScratch<LeastKeys::Entry> rooms(context, LeastKeys::room_for(k, keys.dim(axis)));
  dispatch(Types<float, double, int64_t, uint64_t>{}, keys.type(), [&]<class T> {
    const T* const data = keys.values<T>().data();
    for_each_lane(context, keys.shape(), axis, [&](const Lane lane) {
      const auto write = [&](std::span<const LeastKeys::Entry> sorted) {
        for (int64_t i = 0; const auto& [key, index] : sorted) {
          std::copy_n(elements + lane[index] * size, size, values + lane.within(k, i) * size);
          if (indices) indices[lane.within(k, i)] = index;
          ++i;
        }
      };
      if (lane.length <= kLongestShortLane && k <= kMostSelected) {
        std::array<uint64_t, kLongestShortLane> own;
        for (int64_t i = 0; i < lane.length; ++i) own[i] = sort_key(data[lane[i]]) ^ reversal;
        select_least(std::span(own).first(lane.length), rooms[lane.worker].first(k));
        return write(rooms[lane.worker].first(k));
      }
      LeastKeys best(rooms[lane.worker], k);
      for (int64_t i = 0; i < lane.length; ++i) {
        // By now, few are good enough.
        if (const std::optional<int64_t> cutoff = i > kOffersPerKept * k ? best.cutoff_index() : std::nullopt) {
          const T bar = data[lane[*cutoff]];
          i = reversal != 0 ? find_rare(data, lane, i, [bar](T value) { return !(value <= bar); })
                            : find_rare(data, lane, i, [bar](T value) { return !(value >= bar); });
          if (i == lane.length) break;
        }
        best.offer(sort_key(data[lane[i]]) ^ reversal, i);
      }
      write(best.sorted());
    });
  });
}

void non_zero_rule(ShapeContext& context) {
  context.output() = {.type = DataType::kInt64, .shape = Dims(2)};
  context.set_shape(0, {std::ssize(context.shape(0)), Dim()});
}

void non_zero_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const Tensor keys = comparable(context, x);
  std::span<const int64_t> found;
  dispatch(ComparableTypes{}, keys.type(), [&]<class T> {
    found = positions_where(context, x.size(),
                            [parts = keys.values<T>().data(), each = keys.rank() > x.rank() ? 2 : 1](int64_t i) {
                              return std::max(parts[i * each] != T(), parts[(i + 1) * each - 1] != T());
                            });
  });
  Tensor y = context.new_tensor(DataType::kInt64, {x.rank(), std::ssize(found)});
  int64_t* next = y.mutable_values<int64_t>().data();
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const int64_t stride = x.strides()[axis], size = x.dim(axis); const int64_t offset : found)
      *next++ = offset / stride % size;
  }
  context.set_output(0, std::move(y));
}

// For operators that keep some positions of an axis, or of the flattened tensor if no axis is given.
void selection_rule(ShapeContext& context) {
  for (size_t i = 1; i < context.num_outputs(); ++i) context.output(i) = {.type = DataType::kInt64, .shape = Dims(1)};
  const std::optional<int64_t> axis = context.attributes().as<SelectionAttributes>().axis;
  Dims shape = axis ? context.shape(0) : Dims(1);
  shape[normalize_axis(axis.value_or(0), shape.size())] = Dim();
  context.set_shape(0, std::move(shape));
}

std::pair<Tensor, int> selection_source(const KernelContext& context) {
  const Tensor& x = context.input(0);
  const std::optional<int64_t> axis = context.attributes().as<SelectionAttributes>().axis;
  if (!axis) return {x.reshaped({x.size()}), 0};
  return {x, normalize_axis(*axis, x.shape().size())};
}

void compress_kernel(KernelContext& context) {
  const auto [x, axis] = selection_source(context);
  const std::span<const bool> condition = context.input(1).values<bool>();
  const std::span<const int64_t> positions =
      positions_where(context, std::ssize(condition), [&](int64_t i) { return condition[i]; });
  if (!positions.empty()) normalize_index(positions.back(), x.dim(axis));
  context.set_output(0, take(x, axis, positions));
}

// Numbers the distinct slices along an axis in ascending order, and returns the number of each slice.
std::vector<int64_t> rank_slices(KernelContext& context, const Tensor& x, int axis) {
  const Tensor keys = comparable(context, x);
  const int64_t count = x.dim(axis);
  Tensor rows = context.scratch_tensor(keys.type(), {count, count == 0 ? 0 : keys.size() / count});
  copy_permuted(keys, {size_between(keys.shape(), 0, axis), count, keys.strides()[axis]}, {1, 0, 2}, rows);
  std::vector<int64_t> ranks(count);
  dispatch(ComparableTypes{}, keys.type(), [&]<class T> {
    const std::span<const T> data = rows.values<T>();
    const int64_t width = rows.dim(1);
    const auto before = [&](int64_t a, int64_t b) {
      return std::ranges::lexicographical_compare(data.subspan(a * width, width), data.subspan(b * width, width),
                                                  sorts_before<T>);
    };
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, FunctionRef<bool(int64_t, int64_t)>(before));
    for (int64_t i = 1; i < count; ++i)
      ranks[order[i]] = ranks[order[i - 1]] + (before(order[i - 1], order[i]) ? 1 : 0);
  });
  return ranks;
}

void unique_kernel(KernelContext& context) {
  const auto [x, axis] = selection_source(context);
  std::vector<int64_t> groups = rank_slices(context, x, axis);
  const int64_t distinct = groups.empty() ? 0 : std::ranges::max(groups) + 1;
  if (!context.attributes().flag("sorted", true)) {
    std::vector<int64_t> by_appearance(distinct, -1);
    int64_t next = 0;
    for (int64_t& group : groups) {
      if (by_appearance[group] < 0) by_appearance[group] = next++;
      group = by_appearance[group];
    }
  }
  std::vector<int64_t> firsts(distinct);
  std::vector<int64_t> counts(distinct);
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    if (counts[groups[i]]++ == 0) firsts[groups[i]] = i;
  }
  context.set_output(0, take(x, axis, firsts));
  context.set_output(1, Tensor::of({distinct}, firsts));
  context.set_output(2, Tensor::of({std::ssize(groups)}, groups));
  context.set_output(3, Tensor::of({distinct}, counts));
}

}  // namespace

void add_selection_ops(Registry& registry) {
  registry.add({.name = "Compress",
                .inputs = 2,
                .attributes = typed<SelectionAttributes>,
                .shape_rule = selection_rule,
                .kernel = compress_kernel,
                .traits = kDynamic});
  registry.add(
      {.name = "NonZero", .shape_rule = non_zero_rule, .kernel = non_zero_kernel, .traits = kDynamic | kDiscontinuous});
  registry.add({.name = "TopK",
                .inputs = 2,
                .outputs = {1, 2},
                .attributes = "axis largest sorted",
                .shape_rule = top_k_rule,
                .kernel = top_k_kernel,
                .shape_inputs = {1}});
  registry.add({.name = "Unique",
                .outputs = {1, 4},
                .attributes = "axis sorted",
                .shape_rule = selection_rule,
                .kernel = unique_kernel,
                .traits = kDynamic});
}

}  // namespace ferrule
