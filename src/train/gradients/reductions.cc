// Reductions, softmax and the loss that follows it.
#include <algorithm>
#include <utility>

#include "ops/reduce.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

/// The axes that a node reduces.
class Reduced {
 public:
  explicit Reduced(const Call& call) : kept_(call.x().shape()) {
    const Tensor given = ints(call.integers(1));
    const bool is_global = call.operation.op_type.starts_with("Global");
    const SmallVector<bool> flags = reduced_axes(call.attributes(), kept_.size(), call.has(1) ? &given : nullptr);
    for (size_t axis = 0; axis < kept_.size(); ++axis) {
      if (is_global ? axis < 2 : !flags[axis]) continue;
      axes_.push_back(static_cast<int64_t>(axis));
      count_ *= std::exchange(kept_[axis], 1);
    }
  }

  const Axes& axes() const { return axes_; }
  int64_t count() const { return count_; }
  /// A result with its reduced axes back in, so that it broadcasts to the input.
  Tensor kept(const Tensor& result) const { return with_shape(result, kept_); }
  Tensor total(const Tensor& x) const { return axes_.empty() ? x : sum(x, axes_, /*keepdim=*/true); }

 private:
  Shape kept_;
  Axes axes_;
  int64_t count_ = 1;
};

Tensor spread(const Backward& b, const Tensor& gradient) { return expand(Reduced(b).kept(gradient), b.x().shape()); }

Tensors reduced_extreme(const Backward& b) {
  const Reduced reduced(b);
  const Tensor is_extreme = cast(eq(b.x(), reduced.kept(b.y())), b.x().type());
  return {is_extreme * (reduced.kept(b.g()) / reduced.total(is_extreme))};
}

// For each element of the last axis, the product of the others. Dividing the whole by it would fail at zeros.
Tensor products_of_others(const Tensor& x) {
  const int64_t count = x.dim(-1);
  if (count <= 1) return filled(x.type(), x.shape(), 1, x.device());
  Shape pads(2 * static_cast<size_t>(x.rank()));
  pads.back() = count % 2;
  const Tensors halves = chunk(op("Pad", {x, ints(pads), scalar_of(x.type(), 1)}), 2, -1);
  const Tensor of_other_pairs = products_of_others(halves[0] * halves[1]);
  return slice(concat({of_other_pairs * halves[1], of_other_pairs * halves[0]}, -1), -1, 0, count);
}

Tensors multiplied(const Backward& b) {
  const Reduced reduced(b);
  Axes order;
  for (int64_t axis = 0; axis < b.x().rank(); ++axis) {
    if (std::ranges::count(reduced.axes(), axis) == 0) order.push_back(axis);
  }
  order.append(reduced.axes().begin(), reduced.axes().end());
  Axes inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  const Tensor arranged = permute(b.x(), order);
  const Tensor others = products_of_others(with_shape(arranged, {b.y().size(), reduced.count()}));
  return {reduced.kept(b.g()) * permute(with_shape(others, arranged.shape()), inverse)};
}

Tensor summed_backwards(const Backward& b, const Tensor& values) {
  const auto [is_exclusive, is_reversed] = b.attributes().as<CumulativeAttributes>();
  return op("CumSum", {values, b.x(1)}, {{"exclusive", is_exclusive}, {"reverse", !is_reversed}});
}

// In a logarithmic number of steps, none of which divides, so that zeros have their gradients too.
Tensor scan_by_doubling(Tensor x, int64_t axis, Tensor (*combine)(const Tensor&, const Tensor&)) {
  const int64_t size = x.dim(axis);
  for (int64_t distance = 1; distance < size; distance *= 2) {
    x = concat(
        {slice(x, axis, 0, distance), combine(slice(x, axis, distance, size), slice(x, axis, 0, size - distance))},
        axis);
  }
  return x;
}

Tensors running_products(const Call& call) {
  const auto [is_exclusive, is_reversed] = call.attributes().as<CumulativeAttributes>();
  const int64_t axis = normalize_axis(call.integers(1)[0], call.x().rank());
  const auto in_order = [&, flips = is_reversed](const Tensor& x) {
    return flips ? op("Slice", {x, ints({-1}), ints({INT64_MIN}), ints({axis}), ints({-1})}) : x;
  };
  Tensor x = in_order(call.x());
  if (is_exclusive) x = op("Pad", {x, ints({1, -1}), scalar_of(x.type(), 1), ints({axis})});
  return {in_order(scan_by_doubling(x, axis, [](const Tensor& a, const Tensor& b) { return a * b; }))};
}

Tensors running_log_sums(const Call& call) {
  return {scan_by_doubling(call.x(), call.axis<LogCumSumExpAttributes>(),
                           [](const Tensor& a, const Tensor& b) { return logsumexp(stack({a, b}), {0}); })};
}

Tensors likelihood_loss(const Backward& b) {
  const DataType type = b.x().type();
  Tensor targets = cast(b.x(1), DataType::kInt64);
  Tensor weights = filled(type, targets.shape(), 1, b.x().device());
  const auto [ignored, reduction] = b.attributes().as<LossAttributes>();
  if (ignored) {
    const Tensor counts = ne(targets, Tensor::scalar(*ignored));
    targets = where(counts, targets, 0);
    weights = cast(counts, type).to(b.x().device());
  }
  if (b.has(2)) weights = weights * index_select(b.x(2).detach(), 0, targets);
  if (b.wants(2)) fail(ErrorCode::kUnsupported, "the weights of the classes of a loss have no gradient");
  if (reduction == LossAttributes::Reduction::kMean) weights = where(eq(weights, 0), 0, weights / sum(weights));
  return {
      op("ScatterElements",
         {filled(type, b.x().shape(), 0, b.x().device()), expand_dims(targets, 1), expand_dims(-b.g() * weights, 1)},
         {{"axis", 1}})};
}

}  // namespace

void add_reduction_gradients(Gradients& table) {
  using B = const Backward&;
  table["ReduceSum"] = {[](B b) { return Tensors{spread(b, b.g())}; }};
  table["ReduceMean"] = table["GlobalAveragePool"] = {
      [](B b) { return Tensors{spread(b, b.g() / static_cast<double>(Reduced(b).count()))}; }};
  table["ReduceMax"] = table["ReduceMin"] = table["GlobalMaxPool"] = {reduced_extreme, kBoth};
  table["ReduceProd"] = {multiplied, kInputs};
  table["ReduceSumSquare"] = {[](B b) { return Tensors{spread(b, 2 * b.g()) * b.x()}; }, kInputs};
  table["ReduceL2"] = {[](B b) { return Tensors{spread(b, b.g() / where(eq(b.y(), 0), 1, b.y())) * b.x()}; }, kBoth};
  table["ReduceL1"] = {[](B b) { return Tensors{spread(b, b.g()) * op("Sign", {b.x().detach()})}; }, kInputs};
  table["ReduceLogSumExp"] = {[](B b) { return Tensors{spread(b, b.g()) * exp(b.x() - Reduced(b).kept(b.y()))}; },
                              kBoth};
  table["ReduceLogSum"] = {[](B b) { return Tensors{spread(b, b.g() * exp(-b.y()))}; }, kOutputs};
  table["CumSum"] = {[](B b) { return Tensors{summed_backwards(b, b.g())}; }};
  table["CumProd"] = {.parts = running_products};
  table["LogCumSumExp"] = {.parts = running_log_sums};
  table["Softmax"] = {
      [](B b) { return Tensors{b.y() * (b.g() - sum(b.g() * b.y(), {b.axis<SoftmaxAttributes>()}, true))}; }, kOutputs};
  table["LogSoftmax"] = {
      [](B b) { return Tensors{b.g() - exp(b.y()) * sum(b.g(), {b.axis<SoftmaxAttributes>()}, true)}; }, kOutputs};
  table["NegativeLogLikelihoodLoss"] = {likelihood_loss, kInputs};
}

}  // namespace ferrule::train
