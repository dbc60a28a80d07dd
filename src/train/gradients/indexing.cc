// Operators that read or write at indices.
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

Tensors scattered(const Backward& b) {
  using enum ScatterAttributes::Reduction;
  const bool by_element = b.operation.is("ScatterElements");
  const Attributes axis = by_element ? Attributes{{"axis", b.axis<ScatterElementsAttributes>()}} : Attributes();
  const auto take = [&](const Tensor& x) { return op(by_element ? "GatherElements" : "GatherND", {x, b.x(1)}, axis); };
  const auto put = [&](const Tensor& x, const Tensor& updates, const char* reduction) {
    Attributes attributes = axis;
    attributes.set({"reduction", reduction});
    return op(b.operation.op_type, {x, b.x(1), updates}, attributes);
  };
  const Tensor& x = b.x(0);
  const Tensor& updates = b.x(2);
  const auto flag = [&](const Tensor& test) { return cast(test, x.type()); };
  // The terms that are flagged share the gradient evenly.
  const auto shared = [&](const Tensor& of_x, const Tensor& of_updates) {
    const Tensor share = b.g() / put(of_x, of_updates, "add");
    return Tensors{share * of_x, {}, take(share) * of_updates};
  };
  switch (b.attributes().as<ScatterAttributes>().reduction) {
    case kNone: return {put(b.g(), zeros_like(updates), "none"), {}, take(b.g())};
    case kAdd: return {b.g(), {}, take(b.g())};
    case kMean: return shared(zeros_like(x) + 1, zeros_like(updates) + 1);
    case kMax:
    case kMin: return shared(flag(eq(x, b.y())), flag(eq(updates, take(b.y()))));
    case kMul: break;
  }
  // A factor gets the product of the others, so zeros are counted apart.
  const auto without_zeros = [](const Tensor& factors) { return where(eq(factors, 0), 1, factors); };
  const Tensor product = b.g() * put(without_zeros(x), without_zeros(updates), "mul");
  const Tensor zeros = put(flag(eq(x, 0)), flag(eq(updates, 0)), "add");
  const auto of = [&](const Tensor& factors, const Tensor& all, const Tensor& count) {
    return where(eq(count, flag(eq(factors, 0))), all / without_zeros(factors), 0);
  };
  return {of(x, product, zeros), {}, of(updates, take(product), take(zeros))};
}

Tensors gathered_slices(const Backward& b) {
  if (b.attributes().as<GatherNdAttributes>().batch_axes > 0) return traced_back(b, 1);
  return {op("ScatterND", {zeros_like(b.x()), b.x(1), b.g()}, {{"reduction", "add"}})};
}

Tensors chosen(const Backward& b) {
  return {op("ScatterElements", {zeros_like(b.x()), b.outputs[1], b.g()}, {{"axis", b.axis<TopKAttributes>()}})};
}

Tensors first_occurrences(const Call& call) {
  Tensors outputs = run(call.operation, std::array{call.x().detach()}, 4);
  const std::optional<int64_t> axis = call.attributes().as<SelectionAttributes>().axis;
  outputs[0] = index_select(axis ? call.x() : flatten(call.x()), axis.value_or(0), outputs[1]);
  return outputs;
}

Tensors of_one_hot_values(const Backward& b) {
  const Tensor off_and_on = cast(ints({0, 1}), b.y().type());
  const Tensor on =
      sum(b.g() * op("OneHot", {b.x(0).detach(), b.x(1).detach(), off_and_on.to(b.y().device())}, b.attributes()));
  return {{}, {}, stack({sum(b.g()) - on, on})};
}

Tensors of_range(const Backward& b) {
  const Tensor steps = cast(ints(natural_order(b.y().size())), b.y().type());
  return {sum(b.g()), {}, sum(b.g() * steps.to(b.y().device()))};
}

}  // namespace

Tensor index_add(const Shape& shape, int64_t axis, const Tensor& indices, const Tensor& values) {
  Shape flat = shape;
  flat[axis] = indices.size();
  Shape leading = shape;
  std::swap(leading[0], leading[axis]);
  const Tensor sums = op(
      "ScatterND",
      {filled(values.type(), leading, 0, values.device()),
       with_shape(cast(indices, DataType::kInt64), {indices.size(), 1}), transpose(with_shape(values, flat), 0, axis)},
      {{"reduction", "add"}});
  return transpose(sums, 0, axis);
}

void add_indexing_gradients(Gradients& table) {
  using B = const Backward&;
  table["Gather"] = {[](B b) { return Tensors{index_add(b.x().shape(), b.axis<GatherAttributes>(), b.x(1), b.g())}; }};
  table["ArrayFeatureExtractor"] = {
      [](B b) { return Tensors{index_add(b.x().shape(), b.x().rank() - 1, b.x(1), b.g())}; }};
  table["GatherElements"] = {[](B b) {
    return Tensors{op("ScatterElements", {zeros_like(b.x()), b.x(1), b.g()},
                      {{"axis", b.axis<GatherAttributes>()}, {"reduction", "add"}})};
  }};
  table["GatherND"] = {gathered_slices};
  table["ScatterElements"] = table["ScatterND"] = {scattered, kBoth};
  table["TopK"] = {.rule = chosen, .reads = kOutputs, .most_outputs = 2};
  table["Unique"] = {.parts = first_occurrences, .most_outputs = 4};
  table["OneHot"] = {of_one_hot_values, kInputs};
  table["Range"] = {of_range};
}

}  // namespace ferrule::train
