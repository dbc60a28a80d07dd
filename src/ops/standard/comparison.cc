// Operators that compare elements, or choose between them.
#include <functional>

#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/pointwise_writer.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

template <unsigned kClasses>
void comparison_rule(ShapeContext& context) {
  context.set_type(0, DataType::kBool);
  require_class(context, 0, kClasses);
  broadcast_rule(context);
}

template <class Allowed, class Relation>
void compare(KernelContext& context, const Tensor& a, const Tensor& b) {
  dispatch(Allowed{}, a.type(),
           [&]<class T> { map_broadcast<T, T, bool>(context.threads(), a, b, context.output(), Relation()); });
}

template <class Relation, size_t kFirst>
void order_kernel(KernelContext& context) {
  compare<NumberTypes, Relation>(context, context.input(kFirst), context.input(1 - kFirst));
}

void equal_kernel(KernelContext& context) {
  if (is_in(context.input(0).type(), kNumbers)) return order_kernel<std::equal_to<>, 0>(context);
  compare<Types<bool, std::string_view>, std::equal_to<>>(context, context.input(0), context.input(1));
}

void where_rule(ShapeContext& context) {
  context.set_type(0, context.type(1));
  require_class(context, 0, kBools);
  context.require_same_type(1, 2);
  set_broadcast_shape(context);
}

void where_kernel(KernelContext& context) {
  Tensor& y = context.output();
  const auto strides_of = [&](size_t index) { return broadcast_strides(context.input(index).shape(), y.shape()); };
  std::array strides{strides_of(0), strides_of(1), strides_of(2)};
  dispatch_by_size(element_size(y.type()), [&]<class T> {
    const bool* const conditions = raw_elements<bool>(context.input(0));
    const T* const if_true = raw_elements<T>(context.input(1));
    const T* const if_false = raw_elements<T>(context.input(2));
    T* next = mutable_raw_elements<T>(y);
    for_each_row(y.shape(), strides, [&](const StridedRow& row) {
      const auto at = [&](size_t operand, int64_t i) { return row.offsets[operand] + i * row.steps[operand]; };
      for (int64_t i = 0; i < row.length; ++i) *next++ = conditions[at(0, i)] ? if_true[at(1, i)] : if_false[at(2, i)];
    });
  });
}

}  // namespace

void add_comparison_ops(Registry& registry) {
  const auto add_order = [&](std::string_view name, void (*kernel)(KernelContext&)) {
    registry.add({.name = name,
                  .inputs = 2,
                  .shape_rule = comparison_rule<kNumbers>,
                  .kernel = kernel,
                  .traits = kWidens | kDiscontinuous | kElementwise});
  };
  add_order("Less", order_kernel<std::less<>, 0>);
  add_order("Greater", order_kernel<std::less<>, 1>);
  add_order("LessOrEqual", order_kernel<std::less_equal<>, 0>);
  add_order("GreaterOrEqual", order_kernel<std::less_equal<>, 1>);
  registry.add({.name = "Equal",
                .inputs = 2,
                .shape_rule = comparison_rule<(kNumbers | kBools | kStrings)>,
                .kernel = equal_kernel,
                .traits = kWidens | kDiscontinuous | kElementwise});
  registry.add({.name = "Where",
                .inputs = 3,
                .shape_rule = where_rule,
                .kernel = where_kernel,
                .pointwise = {.write = write_select, .boolean_inputs = {0}}});
}

}  // namespace ferrule
