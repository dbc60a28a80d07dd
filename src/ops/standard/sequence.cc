// Operators on sequences and optionals.
#include <algorithm>

#include "core/convert.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"
#include "ops/standard/slicing.h"

namespace ferrule {
namespace {

// The output is a sequence of tensors that have the type of the first input's.
void sequence_rule(ShapeContext& context) { context.output().kind = ValueKind::kSequence; }

// The output is a tensor of the type of the first input's.
void item_rule(ShapeContext& /*context*/) {}

template <DataType kType>
void scalar_rule(ShapeContext& context) {
  context.output() = ValueInfo::of(kType, {});
}

void empty_rule(ShapeContext& context) {
  context.output() = {.kind = ValueKind::kSequence,
                      .type = context.attributes().data_type("dtype", DataType::kFloat32)};
}

void construct_rule(ShapeContext& context) {
  sequence_rule(context);
  for (size_t i = 1; i < context.num_inputs(); ++i) context.require_same_type(0, i);
}

void construct_kernel(KernelContext& context) {
  std::vector<Value> items;
  items.reserve(context.num_inputs());
  for (size_t i = 0; i < context.num_inputs(); ++i) items.emplace_back(context.input(i));
  context.set_output(0, Value::sequence(std::move(items)));
}

// The position that an input gives, in [0, last]. It is `last` if the input is omitted.
int64_t position_in(const KernelContext& context, size_t input, int64_t length, int64_t last) {
  const int64_t position = context.has_input(input) ? to_int(context.input(input)) : last;
  check(position >= -length && position <= last, "position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

void at_kernel(KernelContext& context) {
  const std::vector<Value>& items = context.input_value(0).items();
  context.set_output(0, items[position_in(context, 1, std::ssize(items), std::ssize(items) - 1)]);
}

void insert_rule(ShapeContext& context) {
  context.output() = {.kind = ValueKind::kSequence, .type = context.type(1)};
  context.require_same_type(0, 1);
}

void insert_kernel(KernelContext& context) {
  std::vector<Value> items = context.input_value(0).items();
  items.insert(items.begin() + position_in(context, 2, std::ssize(items), std::ssize(items)), context.input(1));
  context.set_output(0, Value::sequence(std::move(items)));
}

void erase_kernel(KernelContext& context) {
  std::vector<Value> items = context.input_value(0).items();
  items.erase(items.begin() + position_in(context, 1, std::ssize(items), std::ssize(items) - 1));
  context.set_output(0, Value::sequence(std::move(items)));
}

void length_kernel(KernelContext& context) {
  context.set_output(0, Tensor::scalar<int64_t>(std::ssize(context.input_value(0).items())));
}

void concat_from_sequence_kernel(KernelContext& context) {
  const std::vector<Value>& items = context.input_value(0).items();
  check(!items.empty(), "cannot join an empty sequence");
  const auto settings = context.attributes().as<ConcatFromSequenceAttributes>();
  context.set_output(0, concatenate(context, items, settings.axis, settings.adds_axis));
}

// The sizes of the parts: those listed, or as many of one size as fit, and then the rest.
Shape part_sizes(const Tensor* split, int64_t whole) {
  if (split && split->rank() > 0) {
    Shape sizes = to_ints(*split);
    int64_t total = 0;
    for (const int64_t size : sizes) total = checked_add(total, size);
    check(total == whole && std::ranges::none_of(sizes, is_negative), "cannot split a size of {} into {}", whole,
          sizes);
    return sizes;
  }
  const int64_t size = split ? to_int(*split) : 1;
  check(size > 0, "cannot split into parts of size {}", size);
  Shape sizes(whole / size, size);
  if (whole % size != 0) sizes.push_back(whole % size);
  return sizes;
}

void split_to_sequence_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  const int axis = normalize_axis(context.attributes().as<SplitToSequenceAttributes>().axis, x.shape().size());
  const bool keep_axis = context.has_input(1) || context.attributes().as<SplitToSequenceAttributes>().keeps_axis;
  std::vector<Value> items;
  int64_t start = 0;
  for (const int64_t size : part_sizes(context.optional_input(1), x.dim(axis))) {
    items.emplace_back(keep_axis ? cut(x, axis, start, size) : cut_one(x, axis, start));
    start += size;
  }
  context.set_output(0, Value::sequence(std::move(items)));
}

void optional_rule(ShapeContext& context) {
  context.output() =
      (context.has_input(0) ? context.input(0) : context.attributes().value_info("type")).without_shape();
  context.output().is_optional = true;
}

void optional_kernel(KernelContext& context) { context.set_output(0, context.input_value(0)); }

void has_element_kernel(KernelContext& context) { context.set_output(0, Tensor::scalar(context.has_input(0))); }

void get_element_rule(ShapeContext& context) {
  context.output() = context.input(0);
  context.output().is_optional = false;
}

void get_element_kernel(KernelContext& context) {
  check(context.has_input(0), "the optional is empty");
  optional_kernel(context);
}

}  // namespace

void add_sequence_ops(Registry& registry) {
  const auto add = [&](std::string_view name, Arity inputs, void (*rule)(ShapeContext&), void (*kernel)(KernelContext&),
                       AttributeList attributes = {}) {
    registry.add({.name = name,
                  .inputs = inputs,
                  .attributes = attributes,
                  .shape_rule = rule,
                  .kernel = kernel,
                  .traits = kDynamic});
  };
  add("ConcatFromSequence", 1, item_rule, concat_from_sequence_kernel, typed<ConcatFromSequenceAttributes>);
  add("SequenceAt", 2, item_rule, at_kernel);
  add("SequenceConstruct", {1, Arity::kAny}, construct_rule, construct_kernel);
  add("SequenceEmpty", 0, empty_rule, construct_kernel, "dtype");
  add("SequenceErase", {1, 2}, sequence_rule, erase_kernel);
  add("SequenceInsert", {2, 3}, insert_rule, insert_kernel);
  add("SequenceLength", 1, scalar_rule<DataType::kInt64>, length_kernel);
  add("SplitToSequence", {1, 2}, sequence_rule, split_to_sequence_kernel, typed<SplitToSequenceAttributes>);
  add("Optional", {0, 1}, optional_rule, optional_kernel, "type");
  add("OptionalGetElement", 1, get_element_rule, get_element_kernel);
  add("OptionalHasElement", {0, 1}, scalar_rule<DataType::kBool>, has_element_kernel);
}

}  // namespace ferrule
