// The process's one sequence of random numbers, and the tensors that are drawn from it.
#include "train/random.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "core/convert.h"
#include "core/data_type.h"
#include "ops/kernel_tools.h"
#include "train/dispatch.h"
#include "train/step_trace.h"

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
  T uniform(int64_t index, int digits = std::numeric_limits<T>::digits) const {
    return static_cast<T>(static_cast<int64_t>(bits(index) >> (64 - digits))) / static_cast<T>(int64_t{1} << digits);
  }
};

// There is no lock, which a forked child could find taken.
std::atomic<uint64_t> current_seed{0};
std::atomic<uint64_t> current_position{0};

Sequence draw(int64_t count) { return {current_seed, current_position.fetch_add(count)}; }

// Each element is `value.operator()<T>(sequence, index)`.
template <class Value>
Tensor random_floats(const Shape& shape, const TensorOptions& options, int64_t draws_per_element, Value value) {
  check(is_float(options.type) && bit_width(options.type) >= 16, "random numbers of this kind cannot be {}",
        options.type);
  if (train::StepTrace* const step = train::StepTrace::active()) {
    if (!options.device.is_cpu()) fail(ErrorCode::kUnsupported, "it has a tensor on '{}'", options.device.name());
    const auto draw_anew = [=] { return random_floats(shape, {options.type}, draws_per_element, value); };
    return step->add_source(options.type, shape, draw_anew).set_requires_grad(options.requires_grad);
  }
  Tensor result = Tensor::empty(options.type == DataType::kFloat64 ? options.type : DataType::kFloat32, shape);
  const Sequence numbers = draw(result.size() * draws_per_element);
  dispatch(FloatTypes{}, result.type(), [&]<class T> {
    const std::span elements = result.mutable_values<T>();
    Threads(get_num_threads()).for_ranges(result.size(), items_per_task(8), [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) elements[i] = value.template operator()<T>(numbers, i);
    });
  });
  return converted(result, options.type).to(options.device).set_requires_grad(options.requires_grad);
}

}  // namespace

void manual_seed(uint64_t seed) { train::set_random_state(Tensor::of<uint64_t>({2}, {seed, 0})); }

Tensor rand(const Shape& shape, const TensorOptions& options) {
  if (bit_width(options.type) == 16) {
    // With more digits, some would be rounded up to 1.
    const int digits = options.type == DataType::kFloat16 ? 11 : 8;
    return random_floats(shape, options, 1,
                         [=]<class T>(const Sequence& numbers, int64_t i) { return numbers.uniform<T>(i, digits); });
  }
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
  if (train::StepTrace* const step = train::StepTrace::active())
    return step->add_source(DataType::kInt64, shape, [=] { return randint(low, high, shape); });
  Tensor result = Tensor::empty(DataType::kInt64, shape);
  const Sequence numbers = draw(result.size());
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  int64_t index = 0;
  for (int64_t& element : result.mutable_values<int64_t>())
    element = static_cast<int64_t>(low + numbers.bits(index++) % range);
  return result;
}

Tensor randperm(int64_t count) {
  if (train::StepTrace* const step = train::StepTrace::active())
    return step->add_source(DataType::kInt64, {count}, [=] { return randperm(count); });
  return train::permutation(count, train::random_seed());
}

namespace train {

Tensor random_state() {
  const Sequence now = draw(0);
  return Tensor::of<uint64_t>({2}, {now.seed, now.position});
}

void set_random_state(const Tensor& state) {
  check(state.size() == 2, "the state of the random numbers has two elements, not {}", state.size());
  if (StepTrace::active()) fail(ErrorCode::kUnsupported, "it sets the seed");
  const std::span numbers = state.values<uint64_t>();
  current_seed = numbers[0];
  current_position = numbers[1];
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
