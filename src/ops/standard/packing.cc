// Operators that pack small codes into words, and unpack them. Words are little-endian, so a row is one stream of bits.
#include <bit>

#include "core/bit_stream.h"
#include "core/data_type.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

// The codes of a group are the digits of one number, the lowest first.
struct CodeGroups {
  explicit CodeGroups(const Attributes& attributes) {
    check(attributes.has("bits") != attributes.has("radix") && attributes.has("radix") == attributes.has("group_size"),
          "it needs either 'bits', or 'radix' and 'group_size'");
    const int64_t bits = attributes.integer("bits", 1);
    check(bits >= 1 && bits <= 8, "attribute 'bits' must be from 1 to 8, not {}", bits);
    radix = attributes.integer("radix", int64_t{1} << bits);
    check(radix >= 2 && radix <= 256, "attribute 'radix' must be from 2 to 256, not {}", radix);
    size = count_attribute(attributes, "group_size", 1);
    int64_t numbers = 1;
    for (int64_t i = 0; i < size; ++i)
      check(!__builtin_mul_overflow(numbers, radix, &numbers), "a group of {} codes of radix {} exceeds 63 bits", size,
            radix);
    width = std::bit_width(static_cast<uint64_t>(numbers - 1));
  }

  Dim words_for(const Dim& codes, DataType word) const {
    return ((codes + (size - 1)) / size * width + (bit_width(word) - 1)) / bit_width(word);
  }

  int64_t radix;
  int64_t size;
  int width;
};

int packing_axis(const Attributes& attributes, size_t rank) {
  return normalize_axis(attributes.integer("axis", -1), rank);
}

void pack_rule(ShapeContext& context) {
  const DataType word = context.attributes().data_type("output_type", DataType::kUInt8);
  check(word == DataType::kUInt8 || word == DataType::kUInt32, "codes are packed into uint8 or uint32, not {}", word);
  context.set_type(0, word);
  require_type(context, 0, {DataType::kUInt8});
  Dims shape = context.shape(0);
  Dim& length = shape[packing_axis(context.attributes(), shape.size())];
  length = context.prepared<CodeGroups>().words_for(length, word);
  context.set_shape(0, shape);
}

void pack_kernel(KernelContext& context) {
  const auto& groups = context.prepared<CodeGroups>();
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  const int axis = packing_axis(context.attributes(), x.shape().size());
  const int64_t words = y.dim(axis);
  const auto word_bytes = static_cast<int64_t>(element_size(y.type()));
  const uint8_t* const codes = x.values<uint8_t>().data();
  auto* const packed = mutable_raw_elements<uint8_t>(y);
  const WorkerScratch<uint8_t> rows(context, words * word_bytes);
  for_each_lane(context, x.shape(), axis, [&](const Lane& lane) {
    const std::span<uint8_t> row = rows[lane.worker];
    std::ranges::fill(row, 0);
    for (int64_t first = 0; first < lane.length; first += groups.size) {
      uint64_t number = 0;
      for (int64_t i = std::min(first + groups.size, lane.length); i-- > first;) {
        check(codes[lane[i]] < groups.radix, "the code {} is not below {}", codes[lane[i]], groups.radix);
        number = number * groups.radix + codes[lane[i]];
      }
      write_bits(row.data(), first / groups.size * groups.width, groups.width, number);
    }
    for (int64_t i = 0; i < words; ++i)
      std::copy_n(&row[i * word_bytes], word_bytes, packed + lane.within(words, i) * word_bytes);
  });
}

void unpack_rule(ShapeContext& context) {
  context.set_type(0, DataType::kUInt8);
  require_type(context, 0, {DataType::kUInt8, DataType::kUInt32});
  Dims shape = context.shape(0);
  Dim& length = shape[packing_axis(context.attributes(), shape.size())];
  const Dim count = single_element(context, 1, "the count");
  check(!is_negative(count), "the count cannot be {}", count);
  const Dim words = context.prepared<CodeGroups>().words_for(count, context.type(0));
  check(!differs(length, words), "{} codes take {} words, but the input has {}", count, words, length);
  length = count;
  context.set_shape(0, shape);
}

void unpack_kernel(KernelContext& context) {
  const auto& groups = context.prepared<CodeGroups>();
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  const int axis = packing_axis(context.attributes(), x.shape().size());
  const int64_t words = x.dim(axis);
  const auto word_bytes = static_cast<int64_t>(element_size(x.type()));
  uint8_t* const codes = y.mutable_values<uint8_t>().data();
  const WorkerScratch<uint8_t> rows(context, words * word_bytes);
  for_each_lane(context, y.shape(), axis, [&](const Lane& lane) {
    uint8_t* const row = rows[lane.worker].data();
    for (int64_t i = 0; i < words; ++i)
      std::copy_n(raw_elements<uint8_t>(x) + lane.within(words, i) * word_bytes, word_bytes, row + i * word_bytes);
    for (int64_t first = 0; first < lane.length; first += groups.size) {
      uint64_t number = read_bits(row, first / groups.size * groups.width, groups.width);
      for (int64_t i = first; i < std::min(first + groups.size, lane.length); ++i, number /= groups.radix)
        codes[lane[i]] = static_cast<uint8_t>(number % groups.radix);
    }
  });
}

}  // namespace

void add_packing_ops(Registry& registry) {
  registry.add({.name = "Pack",
                .attributes = "axis bits group_size output_type radix",
                .shape_rule = pack_rule,
                .kernel = pack_kernel,
                .prepare = prepare_as<CodeGroups>});
  registry.add({.name = "Unpack",
                .inputs = 2,
                .attributes = "axis bits group_size radix",
                .shape_rule = unpack_rule,
                .kernel = unpack_kernel,
                .shape_inputs = {1},
                .prepare = prepare_as<CodeGroups>});
}

}  // namespace ferrule
