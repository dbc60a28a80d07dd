// DequantizePacked, which decodes the block formats of GGUF files.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/data_type.h"
#include "core/narrow_float.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

// The bytes of one block. Offsets count from its start.
struct GgufBlock {
  const uint8_t* bytes;

  template <class T>
  T at(int offset) const {
    T value;
    std::memcpy(&value, bytes + offset, sizeof(value));
    return value;
  }
  float half(int offset) const {
    return static_cast<float>(decode_narrow_float(at<uint16_t>(offset), DataType::kFloat16));
  }

  // A run of `run` bytes holds that many codes in its lowest bits, the next so many above those, and so on.
  int code(int offset, int index, int bits, int run) const {
    const int planes = 8 / bits;
    return bytes[offset + index / (run * planes) * run + index % run] >> (index / run % planes * bits) &
           ((1 << bits) - 1);
  }
  int five_bits(int offset, int index) const { return code(offset + 4, index, 4, 16) | code(offset, index, 1, 1) << 4; }

  // Of Q4_K and Q5_K, whose eight parts each have a scale and a minimum of 6 bits.
  float scaled_by_part(int index, int quant) const {
    const auto six_bits = [&, part = index / 32](int which) {
      const uint8_t* const first = bytes + 4 + 4 * which;
      return part < 4 ? first[part] & 63 : code(12, part - 4 + 4 * which, 4, 4) | first[part - 4] >> 6 << 4;
    };
    return half(0) * six_bits(0) * quant - half(2) * six_bits(1);
  }

  // A byte is a fraction of 256, whose digits in base 3 are the codes.
  int ternary(int offset, int index, int run) const {
    constexpr std::array kPowersOfThree{1, 3, 9, 27, 81};
    return static_cast<uint8_t>(bytes[offset + index % run] * kPowersOfThree.at(index / run)) * 3 / 256 - 1;
  }
};

constexpr std::array<int8_t, 16> kNonlinearCodebook{-127, -104, -83, -65, -49, -35, -22, -10,
                                                    1,    13,   25,  38,  53,  69,  89,  113};

double float4_of(int code) { return decode_narrow_float(static_cast<uint16_t>(code), DataType::kFloat4E2M1); }

struct GgufFormat {
  std::string_view name;
  int elements;
  int bytes;
  float (*decode)(GgufBlock block, int index);
};

constexpr auto kGgufFormats = std::to_array<GgufFormat>({
    {"gguf:q1_0", 128, 18, [](GgufBlock b, int i) { return b.half(0) * (2 * b.code(2, i, 1, 1) - 1); }},
    {"gguf:q2_0", 64, 18, [](GgufBlock b, int i) { return b.half(0) * (b.code(2, i, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](GgufBlock b, int i) { return b.half(0) * (b.code(2, i, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](GgufBlock b, int i) { return b.half(0) * b.code(4, i, 4, 16) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](GgufBlock b, int i) { return b.half(0) * (b.five_bits(2, i) - 16); }},
    {"gguf:q5_1", 32, 24, [](GgufBlock b, int i) { return b.half(0) * b.five_bits(4, i) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](GgufBlock b, int i) { return b.half(0) * b.at<int8_t>(2 + i); }},
    {"gguf:q8_1", 32, 36, [](GgufBlock b, int i) { return b.half(0) * b.at<int8_t>(4 + i); }},
    {"gguf:q2_k", 256, 84,
     [](GgufBlock b, int i) {
       return b.half(80) * (b.bytes[i / 16] & 15) * b.code(16, i, 2, 32) - b.half(82) * (b.bytes[i / 16] >> 4);
     }},
    {"gguf:q3_k", 256, 110,
     [](GgufBlock b, int i) {
       const int scale = (b.code(96, i / 16, 4, 8) | b.code(104, i / 16, 2, 4) << 4) - 32;
       return b.half(108) * scale * ((b.code(32, i, 2, 32) | b.code(0, i, 1, 32) << 2) - 4);
     }},
    {"gguf:q4_k", 256, 144, [](GgufBlock b, int i) { return b.scaled_by_part(i, b.code(16, i, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](GgufBlock b, int i) { return b.scaled_by_part(i, b.code(48, i, 4, 32) | b.code(16, i, 1, 32) << 4); }},
    {"gguf:q6_k", 256, 210,
     [](GgufBlock b, int i) {
       return b.half(208) * b.at<int8_t>(192 + i / 16) * ((b.code(0, i, 4, 64) | b.code(128, i, 2, 32) << 4) - 32);
     }},
    {"gguf:q8_k", 256, 292, [](GgufBlock b, int i) { return b.at<float>(0) * b.at<int8_t>(4 + i); }},
    {"gguf:iq4_nl", 32, 18, [](GgufBlock b, int i) { return b.half(0) * kNonlinearCodebook[b.code(2, i, 4, 16)]; }},
    {"gguf:iq4_xs", 256, 136,
     [](GgufBlock b, int i) {
       const int scale = (b.code(4, i / 32, 4, 1) | b.code(2, i / 32, 2, 1) << 4) - 32;
       return b.half(0) * scale * kNonlinearCodebook[b.code(8, i, 4, 16)];
     }},
    {"gguf:tq1_0", 256, 54,
     [](GgufBlock b, int i) {
       return b.half(52) * (i < 160   ? b.ternary(0, i, 32)
                            : i < 240 ? b.ternary(32, i - 160, 16)
                                      : b.ternary(48, i - 240, 4));
     }},
    {"gguf:tq2_0", 256, 66, [](GgufBlock b, int i) { return b.half(64) * (b.code(0, i, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](GgufBlock b, int i) {
       return static_cast<float>(std::ldexp(float4_of(b.code(1, i, 4, 16)), b.bytes[0] - 127));
     }},
    {"gguf:nvfp4", 64, 36,
     [](GgufBlock b, int i) {
       const double scale = std::abs(decode_narrow_float(b.bytes[i / 16], DataType::kFloat8E4M3FN));
       return std::isnan(scale) ? 0 : static_cast<float>(scale * float4_of(b.code(4, i, 4, 8)));
     }},
});

const GgufFormat& gguf_format_of(const Attributes& attributes) {
  const std::string_view name = attributes.text("format");
  const auto* const found = std::ranges::find(kGgufFormats, name, &GgufFormat::name);
  if (found == kGgufFormats.end()) {
    fail(ErrorCode::kUnsupported, "the format '{}' is not supported, only {}", name,
         join(kGgufFormats, ", ", [](const GgufFormat& format) { return std::string(format.name); }));
  }
  return *found;
}

void dequantize_packed_rule(ShapeContext& context) {
  const DataType type = context.attributes().data_type("output_dtype", DataType::kFloat32);
  check(is_float(type) && bit_width(type) >= 16, "the output cannot have the type {}", type);
  context.set_type(0, type);
  require_type(context, 0, {DataType::kUInt8});
  const GgufFormat& format = gguf_format_of(context.attributes());
  const Shape shape(context.attributes().integers("shape"));
  check(!shape.empty() && shape.back() % format.elements == 0, "the rows of {} are not whole blocks of {}", shape,
        format.elements);
  require_shape(context, 0, {checked_multiply(element_count(shape) / format.elements, format.bytes)},
                "the packed data");
  context.set_shape(0, to_dims(shape));
}

void dequantize_packed_kernel(KernelContext& context) {
  const GgufFormat& format = gguf_format_of(context.attributes());
  const uint8_t* const bytes = context.input(0).values<uint8_t>().data();
  compute_as(context, DataType::kFloat32, context.output(), [&](Tensor& y) {
    float* const values = y.mutable_values<float>().data();
    for_each_item(context, y.size() / format.elements, 16 * format.elements, [&](int64_t block, int /*worker*/) {
      for (int i = 0; i < format.elements; ++i)
        values[block * format.elements + i] = format.decode({bytes + block * format.bytes}, i);
    });
  });
}

}  // namespace

void add_gguf_block_ops(Registry& registry) {
  registry.add({.name = "DequantizePacked",
                .attributes = "format output_dtype shape",
                .shape_rule = dequantize_packed_rule,
                .kernel = dequantize_packed_kernel});
}

}  // namespace ferrule
