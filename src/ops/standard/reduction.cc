// Operators that fold the elements along some axes into one, or into running totals.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/integer_math.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/reduce.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using WideTypes = Types<float, double, int64_t, uint64_t>;
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

// Which of the WideTypes holds every value of `type`.
DataType wide_type(DataType type) { return is_float(type) || type == DataType::kUInt64 ? type : DataType::kInt64; }

SmallVector<bool> flag_axes(const Attributes& attributes, size_t rank, const Axes& axes) {
  SmallVector<bool> reduced(rank, axes.empty() && !attributes.as<ReduceAttributes>().no_axes_means_none);
  for (const int64_t axis : axes) reduced[normalize_axis(axis, rank)] = true;
  return reduced;
}

Dims reduced_shape(const Attributes& attributes, const Dims& input, const SmallVector<bool>& reduced) {
  const bool keep = attributes.as<ReduceAttributes>().keeps_axes;
  Dims shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (keep || !reduced[axis]) shape.push_back(reduced[axis] ? 1 : input[axis]);
  }
  return shape;
}

template <unsigned kClasses>
void reduce_rule(ShapeContext& context) {
  require_class(context, 0, kClasses);
  const Attributes& attributes = context.attributes();
  const Dims& input = context.shape(0);
  if (attributes.as<ReduceAttributes>().keeps_axes) context.set_shape(0, Dims(input.size()));
  const Axes axes = context.has_input(1) ? context.ints(1) : Axes();
  context.set_shape(0, reduced_shape(attributes, input, flag_axes(attributes, input.size(), axes)));
}

// A reduction in progress: the input in a wide type, and a total for each output.
template <class T>
class Totals {
 public:
  explicit Totals(KernelContext& context)
      : x_(context.scratch_converted(context.input(0), kDataTypeOf<T>)),
        totals_(context.scratch<Total<T>>(context.output().size())) {
    Shape kept = x_.shape();
    const SmallVector<bool> reduced = reduced_axes(context.attributes(), kept.size(), context.optional_input(1));
    for (size_t axis = 0; axis < kept.size(); ++axis) kept[axis] = reduced[axis] ? 1 : kept[axis];
    strides_ = broadcast_strides(kept, x_.shape());
  }

  std::span<Total<T>> values() const { return totals_; }
  int64_t elements_in_each() const { return x_.size() / std::ssize(totals_); }

  // `step(total, x, output index)` gives the next total. The elements come in row-major order.
  template <class Step>
  void fold(Total<T> initial, Step step) {
    fold(initial, step, [=](Total<T> total, std::span<const T> row, int64_t output) {
      for (const Total<T> element : row) total = step(total, element, output);
      return total;
    });
  }

  template <class Term>
  void sum(Term term) {
    fold(
        0, [=](Total<T> total, Total<T> x, int64_t /*output*/) { return kPlus(total, term(x)); },
        [=](Total<T> total, std::span<const T> row, int64_t /*output*/) {
          return kPlus(total,
                       sum_in_vectors<Total<T>>(std::ssize(row), [=](int64_t i) { return term(Total<T>{row[i]}); }));
        });
  }

  void store_in(Tensor& y) const {
    convert(totals_.data(), kDataTypeOf<Total<T>>, y.mutable_data(), y.type(), y.size());
  }

 private:
  // `take_row` is for a row whose elements all go to one total.
  template <class Step, class TakeRow>
  void fold(Total<T> initial, Step step, TakeRow take_row) {
    std::ranges::fill(totals_, initial);
    const T* next = x_.template values<T>().data();
    std::array strides{strides_};
    for_each_row(x_.shape(), strides, [&](const StridedRow& row) {
      const int64_t length = row.length;
      const int64_t first = row.offsets[0];
      const T* const elements = std::exchange(next, next + length);
      Total<T>* const totals = totals_.data() + first;
      if (row.steps[0] == 0) {
        *totals = take_row(*totals, std::span(elements, length), first);
        return;
      }
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) totals[i] = step(totals[i], Total<T>{elements[i]}, first + i);
    });
  }

  Tensor x_;
  std::span<Total<T>> totals_;
  Strides strides_;
};

// `body(totals)` computes the results. Reductions whose results need not be whole take only FloatTypes.
template <class Allowed, class Body>
void reduce(KernelContext& context, Body body) {
  DataType type = wide_type(context.input(0).type());
  if (std::is_same_v<Allowed, FloatTypes> && !is_float(type)) type = DataType::kFloat64;
  dispatch(Allowed{}, type, [&]<class T> {
    Totals<T> totals(context);
    body(totals);
    totals.store_in(context.output());
  });
}

constexpr auto kItself = [](auto x) { return x; };
constexpr auto kSquare = [](auto x) { return kTimes(x, x); };
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class Term>
void reduce_sum_kernel(KernelContext& context) {
  reduce<WideTypes>(context, [](auto& totals) { totals.sum(Term()); });
}

void reduce_mean_kernel(KernelContext& context) {
  reduce<WideTypes>(context, []<class T>(Totals<T>& totals) {
    totals.sum(kItself);
    const auto count = static_cast<Total<T>>(totals.elements_in_each());
    if (std::is_integral_v<T> && count == 0) return;
    for (Total<T>& total : totals.values()) total /= count;
  });
}

void reduce_prod_kernel(KernelContext& context) {
  reduce<WideTypes>(context, [](auto& totals) {
    totals.fold(1, [](auto total, auto x, int64_t /*output*/) { return kTimes(total, x); });
  });
}

template <bool kMaximum>
void reduce_extreme_kernel(KernelContext& context) {
  reduce<WideTypes>(context, [type = context.input(0).type()]<class T>(Totals<T>& totals) {
    Total<T> initial{};
    if constexpr (std::is_floating_point_v<T>) {
      initial = kMaximum ? -kInfinity : kInfinity;
    } else {
      initial = kMaximum ? static_cast<T>(lowest_integer(type)) : static_cast<T>(highest_integer(type));
    }
    totals.fold(initial, [](auto total, auto x, int64_t /*output*/) {
      return kMaximum ? kLarger(total, x) : kSmaller(total, x);
    });
  });
}

void reduce_l2_kernel(KernelContext& context) {
  reduce<FloatTypes>(context, [](auto& totals) {
    totals.sum(kSquare);
    for (double& total : totals.values()) total = std::sqrt(total);
  });
}

void reduce_log_sum_kernel(KernelContext& context) {
  reduce<FloatTypes>(context, [](auto& totals) {
    totals.sum(kItself);
    for (double& total : totals.values()) total = std::log(total);
  });
}

void reduce_log_sum_exp_kernel(KernelContext& context) {
  const std::span<double> shifts = context.scratch<double>(context.output().size());
  reduce<FloatTypes>(context, [&](auto& totals) {
    totals.fold(-kInfinity, [](double total, double x, int64_t /*output*/) { return kLarger(total, x); });
    std::ranges::transform(totals.values(), shifts.begin(), [](double peak) { return std::isfinite(peak) ? peak : 0; });
    totals.fold(0, [&](double total, double x, int64_t output) { return total + std::exp(x - shifts[output]); });
    for (size_t i = 0; i < shifts.size(); ++i) totals.values()[i] = std::log(totals.values()[i]) + shifts[i];
  });
}

void arg_extreme_rule(ShapeContext& context) {
  context.set_type(0, DataType::kInt64);
  require_class(context, 0, kNumbers);
  const Attributes& attributes = context.attributes();
  const Dims& input = context.shape(0);
  const int axis = normalize_axis(attributes.as<ArgExtremeAttributes>().axis, input.size());
  const Dims shape = reduced_shape(attributes, input, flag_axes(attributes, input.size(), {axis}));
  check(input[axis] != 0 || !differs(product(shape), 0), "axis {} of {} has no element to choose", axis, input);
  context.set_shape(0, shape);
}

// NaN counts as the extreme in both directions.
template <bool kMaximum>
void arg_extreme_kernel(KernelContext& context) {
  const Tensor x = context.scratch_converted(context.input(0), wide_type(context.input(0).type()));
  const int axis = normalize_axis(context.attributes().as<ArgExtremeAttributes>().axis, x.shape().size());
  const bool prefer_last = context.attributes().as<ArgExtremeAttributes>().prefers_last;
  int64_t* const y = context.output().mutable_values<int64_t>().data();
  dispatch(WideTypes{}, x.type(), [&]<class T> {
    const T* const data = x.values<T>().data();
    const auto beats = [](T a, T b) { return (kMaximum ? a > b : a < b) || (is_nan(a) && !is_nan(b)); };
    for_each_lane(context, x.shape(), axis, [&](const Lane& lane) {
      int64_t best = 0;
      for (int64_t i = 1; i < lane.length; ++i) {
        if (prefer_last ? !beats(data[lane[best]], data[lane[i]]) : beats(data[lane[i]], data[lane[best]])) best = i;
      }
      y[lane.within(1, 0)] = best;
    });
  });
}

void cumulative_rule(ShapeContext& context) {
  require_class(context, 0, kNumbers);
  require_class(context, 1, kIntegers);
  require_single_value(context, 1, "the axis");
  context.set_shape(0, shape_of_least_rank(context, 0, 1));
}

// Scans an axis that is not the last. Neighbouring lanes go together, so memory is read in order.
template <class Step, class T>
void scan_columns(const KernelContext& context, const Tensor& x, int axis, T initial, T* results) {
  constexpr int64_t kWidth = 256;
  const bool exclusive = context.attributes().as<CumulativeAttributes>().is_exclusive;
  const bool reverse = context.attributes().as<CumulativeAttributes>().is_reversed;
  const int64_t length = x.dim(axis);
  const int64_t columns = size_between(x.shape(), axis + 1, x.shape().size());
  const int64_t bands = ceil_div(columns, kWidth);
  const int64_t count = size_between(x.shape(), 0, axis) * bands;
  for_each_item(context, count, length * std::min(columns, kWidth), [&](int64_t index, int /*worker*/) {
    const int64_t first = index % bands * kWidth;
    const int64_t width = std::min(kWidth, columns - first);
    const int64_t step = reverse ? -columns : columns;
    const int64_t start = (index / bands * length + (reverse ? length - 1 : 0)) * columns + first;
    const T* const from = x.values<T>().data() + start;
    T* const to = results + start;
    for (int64_t i = 0; i < width; ++i) to[i] = exclusive ? initial : Step()(initial, from[i]);
    for (int64_t row = step, lag = exclusive ? step : 0; row != length * step; row += step) {
#pragma omp simd
      for (int64_t i = row; i < row + width; ++i) to[i] = Step()(to[i - step], from[i - lag]);
    }
  });
}

template <class Step, int kInitial>
void cumulative_kernel(KernelContext& context) {
  const Tensor x = context.scratch_converted(context.input(0), wide_type(context.input(0).type()));
  const int axis = normalize_axis(to_int(context.input(1)), x.shape().size());
  const bool exclusive = context.attributes().as<CumulativeAttributes>().is_exclusive;
  const bool reverse = context.attributes().as<CumulativeAttributes>().is_reversed;
  compute_as(context, x.type(), context.output(), [&](Tensor& y) {
    dispatch(WideTypes{}, x.type(), [&]<class T> {
      const T* const from = x.values<T>().data();
      T* const to = y.mutable_values<T>().data();
      if (size_between(x.shape(), axis + 1, x.shape().size()) >= 4)
        return scan_columns<Step, T>(context, x, axis, kInitial, to);
      for_each_lane(context, x.shape(), axis, [&](const Lane& lane) {
        // Each total is an output, so it is rounded like one.
        T total = kInitial;
        const int64_t step = reverse ? -lane.step : lane.step;
        for (int64_t left = lane.length, offset = lane[reverse ? left - 1 : 0]; left > 0; --left, offset += step) {
          const T before = std::exchange(total, Step()(total, from[offset]));
          to[offset] = exclusive ? before : total;
        }
      });
    });
  });
}

void log_cum_sum_exp_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  context.set_shape(0, context.shape(0));
  normalize_axis(context.attributes().as<LogCumSumExpAttributes>().axis, context.shape(0).size());
}

double log_add_exp(double a, double b) {
  const double larger = kLarger(a, b);
  return std::isfinite(larger) ? larger + std::log1p(std::exp(-std::abs(a - b))) : larger;
}

void log_cum_sum_exp_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const int axis = normalize_axis(context.attributes().as<LogCumSumExpAttributes>().axis, x.shape().size());
  dispatch(FloatTypes{}, x.type(), [&]<class T> {
    const T* const from = x.values<T>().data();
    T* const to = context.output().mutable_values<T>().data();
    for_each_lane(context, x.shape(), axis, [&](const Lane& lane) {
      double total = -kInfinity;
      for (int64_t i = 0; i < lane.length; ++i) to[lane[i]] = static_cast<T>(total = log_add_exp(total, from[lane[i]]));
    });
  });
}

}  // namespace

SmallVector<bool> reduced_axes(const Attributes& attributes, size_t rank, const Tensor* axes) {
  return flag_axes(attributes, rank, axes ? to_ints(*axes) : Axes());
}

void add_reduction_ops(Registry& registry) {
  using Kernel = void (*)(KernelContext&);
  const auto add_reduce = [&](std::string_view name, Kernel kernel,
                              void (*rule)(ShapeContext&) = reduce_rule<kNumbers>) {
    registry.add({.name = name,
                  .inputs = {1, 2},
                  .attributes = typed<ReduceAttributes>,
                  .shape_rule = rule,
                  .kernel = kernel,
                  .shape_inputs = {1},
                  .traits = kWidens | kSmooth | kReduces});
  };
  add_reduce("ReduceL1", reduce_sum_kernel<decltype(kMagnitude)>);
  add_reduce("ReduceL2", reduce_l2_kernel);
  add_reduce("ReduceLogSum", reduce_log_sum_kernel);
  add_reduce("ReduceLogSumExp", reduce_log_sum_exp_kernel);
  add_reduce("ReduceMax", reduce_extreme_kernel<true>, reduce_rule<(kNumbers | kBools)>);
  add_reduce("ReduceMean", reduce_mean_kernel);
  add_reduce("ReduceMin", reduce_extreme_kernel<false>, reduce_rule<(kNumbers | kBools)>);
  add_reduce("ReduceProd", reduce_prod_kernel);
  add_reduce("ReduceSum", reduce_sum_kernel<decltype(kItself)>);
  add_reduce("ReduceSumSquare", reduce_sum_kernel<decltype(kSquare)>);

  const auto add_arg = [&](std::string_view name, Kernel kernel) {
    registry.add({.name = name,
                  .attributes = typed<ArgExtremeAttributes>,
                  .shape_rule = arg_extreme_rule,
                  .kernel = kernel,
                  .traits = kWidens});
  };
  add_arg("ArgMax", arg_extreme_kernel<true>);
  add_arg("ArgMin", arg_extreme_kernel<false>);

  const auto add_cumulative = [&](std::string_view name, Kernel kernel) {
    registry.add({.name = name,
                  .inputs = 2,
                  .attributes = typed<CumulativeAttributes>,
                  .shape_rule = cumulative_rule,
                  .kernel = kernel,
                  .traits = kWidens});
  };
  add_cumulative("CumProd", cumulative_kernel<decltype(kTimes), 1>);
  add_cumulative("CumSum", cumulative_kernel<decltype(kPlus), 0>);
  registry.add({.name = "LogCumSumExp",
                .attributes = typed<LogCumSumExpAttributes>,
                .shape_rule = log_cum_sum_exp_rule,
                .kernel = log_cum_sum_exp_kernel,
                .traits = kWidens});
}

}  // namespace ferrule
