// New tensors, random ones included, and overwriting old ones.
#include <cmath>
#include <mutex>
#include <numbers>
#include <numeric>
#include <utility>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/device_driver.h"
#include "ops/kernel_tools.h"
#include "train/dispatch.h"
#include "train/random.h"

namespace ferrule {
namespace {

// SplitMix64. Each number follows from its position alone, so any thread may compute any of them.
struct Sequence {
  uint64_t seed = 0;
  uint64_t position = 0;

  static uint64_t mixed(uint64_t z) {
    z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27U)) * 0x94D049BB133111EB;
    return z ^ (z >> 31U);
  }
  uint64_t bits(int64_t index) const { return mixed(mixed(seed) + (position + index + 1) * 0x9E3779B97F4A7C15); }
  /// In [0, 1), with few enough digits that `T` holds it exactly.
  template <class T>
  T uniform(int64_t index) const {
    constexpr int kDigits = std::numeric_limits<T>::digits;
    return static_cast<T>(static_cast<int64_t>(bits(index) >> (64 - kDigits))) / static_cast<T>(int64_t{1} << kDigits);
  }
};

std::mutex sequence_mutex;
Sequence sequence;

Sequence draw(int64_t count) {
  const std::scoped_lock lock(sequence_mutex);
  return {sequence.seed, std::exchange(sequence.position, sequence.position + count)};
}

Tensor finished(const Tensor& tensor, const TensorOptions& options) {
  return converted(tensor, options.type).to(options.device).set_requires_grad(options.requires_grad);
}

// Each element is `value.operator()<T>(sequence, index)`.
template <class Value>
Tensor random_floats(const Shape& shape, const TensorOptions& options, int64_t draws_per_element, Value value) {
  check(is_float(options.type), "random numbers of this kind cannot be {}", options.type);
  Tensor result = Tensor::empty(options.type == DataType::kFloat64 ? options.type : DataType::kFloat32, shape);
  const Sequence numbers = draw(result.size() * draws_per_element);
  dispatch(FloatTypes{}, result.type(), [&]<class T> {
    const std::span elements = result.mutable_values<T>();
    Threads(get_num_threads()).for_ranges(result.size(), items_per_task(8), [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) elements[i] = value.template operator()<T>(numbers, i);
    });
  });
  return finished(result, options);
}

}  // namespace

Tensor full(const Shape& shape, double value, const TensorOptions& options) {
  Tensor result = Tensor::empty(options.type, shape);
  fill(result, train::scalar_of(options.type, value).data());
  return finished(result, options);
}

void manual_seed(uint64_t seed) { train::set_random_state(Tensor::of<uint64_t>({2}, {seed, 0})); }

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return random_floats(shape, options, 1,
                       []<class T>(const Sequence& numbers, int64_t i) { return numbers.uniform<T>(i); });
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return random_floats(shape, options, 2, []<class T>(const Sequence& numbers, int64_t i) {
    const double radius = std::sqrt(-2 * std::log(1 - numbers.uniform<double>(2 * i)));
    return static_cast<T>(radius * std::cos(2 * std::numbers::pi * numbers.uniform<double>(2 * i + 1)));
  });
}

Tensor randint(int64_t low, int64_t high, const Shape& shape) {
  check(low < high, "there is no integer from {} to below {}", low, high);
  Tensor result = Tensor::empty(DataType::kInt64, shape);
  const Sequence numbers = draw(result.size());
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  int64_t index = 0;
  for (int64_t& element : result.mutable_values<int64_t>())
    element = static_cast<int64_t>(low + numbers.bits(index++) % range);
  return result;
}

Tensor randperm(int64_t count) { return train::permutation(count, train::random_seed()); }

void assign(const Tensor& target, const Tensor& source) {
  check(target.is_contiguous() && target.type() != DataType::kString,
        "only a contiguous tensor of numbers can be overwritten");
  const NoGrad no_grad;
  // A copy, since the two may overlap.
  const Tensor values =
      train::bare(expand(cast(source.detach(), target.type()), target.shape())).clone().to(target.device());
  check(values.shape() == target.shape(), "{} does not fit into {}", source.shape(), target.shape());
  Tensor elements = train::bare(target);
  copy_elements(values, elements, [](Device device) -> Queue& { return *DeviceDriver::of(device).default_queue(); });
}

namespace train {

Tensor random_state() {
  const Sequence now = draw(0);
  return Tensor::of<uint64_t>({2}, {now.seed, now.position});
}

void set_random_state(const Tensor& state) {
  check(state.size() == 2, "the state of the random numbers has two elements, not {}", state.size());
  const std::span numbers = state.values<uint64_t>();
  const std::scoped_lock lock(sequence_mutex);
  sequence = {numbers[0], numbers[1]};
}

Tensor random_mask(const Shape& shape, double probability, double value, const TensorOptions& options) {
  return random_floats(shape, options, 1, [=]<class T>(const Sequence& numbers, int64_t i) {
    return static_cast<T>(numbers.uniform<float>(i) >= probability) * static_cast<T>(value);
  });
}

uint64_t random_seed() { return draw(1).bits(0); }

Tensor permutation(int64_t count, uint64_t seed) {
  Tensor result = Tensor::empty(DataType::kInt64, {count});
  const std::span order = result.mutable_values<int64_t>();
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[Sequence{seed}.bits(i) % (i + 1)]);
  return result;
}

}  // namespace train
}  // namespace ferrule
