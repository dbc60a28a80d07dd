// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, with scales that are known only when they run, or for
// each channel.
#include <algorithm>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/integer_math.h"
#include "cpu/lowering.h"
#include "ops/dynamic_quantization.h"

namespace ferrule::cpu {
namespace {

// Shorter runs of one scale are left to the reference kernel, which has a vector of scales.
constexpr int64_t kShortestRun = 64;

bool is_short_integer(DataType type) { return is_integer(type) && (bit_width(type) == 8 || bit_width(type) == 16); }

// Each `run` of elements has the next of the scales and zero points.
void emit_quants(Binder& binder, const SimdKernels& simd, const View& x, const View& scale, const View& zero,
                 const View& y, int64_t run) {
  const bool quantizes = x.type == DataType::kFloat32;
  const DataType type = (quantizes ? y : x).type;
  const auto size = static_cast<int64_t>(element_size(type));
  const bool is_signed = type == DataType::kInt8 || type == DataType::kInt16;
  binder.emit(
      {.kernel = quantizes ? "quantize" : "dequantize", .reads = {x, scale, zero}, .writes = {y}},
      [=, &simd, runs = x.size() / run, channels = scale.size(), from = x.address, scale = scale.address,
       zero = zero.address, to = y.address](const Frame& frame) {
        const int64_t parts = ceil_div(run, kElementsPerTask);
        frame.environment.threads.for_ranges(runs * parts, grain_for(run), [&](int64_t begin, int64_t end, int) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t channel = task / parts % channels;
            Quantization how{frame.at(scale)[channel], 0, is_signed};
            if (const auto* const zeros = frame.at<std::byte>(zero))
              convert(zeros + channel * size, type, &how.zero, DataType::kInt32, 1);
            const Range range = part_of(run, parts, task % parts, kBufferAlignment);
            const int64_t first = task / parts * run + range.begin;
            if (!quantizes) {
              simd.dequantize(frame.at<uint8_t>(from) + first, range.size(), how, frame.at(to) + first);
            } else if (size == 1) {
              simd.quantize(frame.at(from) + first, range.size(), how, frame.at<uint8_t>(to) + first);
            } else {
              simd.quantize_to_16_bits(frame.at(from) + first, range.size(), how, frame.at<uint16_t>(to) + first);
            }
          }
        });
      });
}

bool has_vector_kernel(const Node& node) {
  if (node.is("DynamicQuantizeLinear")) return true;
  const bool quantizes = node.is("QuantizeLinear");
  const DataType quants = (quantizes ? node.output() : node.input(0))->info.type;
  const auto given = node.attributes.as<QuantizeAttributes>();
  return is_short_integer(quants) && (quantizes || bit_width(quants) == 8) &&
         (quantizes ? node.input(0) : node.output())->info.type == DataType::kFloat32 &&
         node.input(1)->info.type == DataType::kFloat32 && given.block_size == 0 &&
         (given.precision == DataType::kUndefined || given.precision == DataType::kFloat32);
}

void emit_choice(Binder& binder, const SimdKernels& simd, const View& x, const View& scale, const View& zero) {
  binder.emit(
      {.kernel = "range", .reads = {x}, .writes = {scale, zero}, .scratch_bytes = sizeof(Clamp)},
      [&simd, count = x.size(), from = x.address, scale = scale.address, zero = zero.address](const Frame& frame) {
        const Cores cores = cores_of(simd, frame);
        for (int worker = 0; worker < cores.threads.width(); ++worker) *cores.scratch<Clamp>(worker) = {0, 0};
        cores.threads.for_ranges(count, kElementsPerTask, [&](int64_t begin, int64_t end, int worker) {
          simd.extend_range(frame.at(from) + begin, end - begin, *cores.scratch<Clamp>(worker));
        });
        Clamp range{0, 0};
        for (int worker = 0; worker < cores.threads.width(); ++worker) {
          const std::array ends{cores.scratch<Clamp>(worker)->low, cores.scratch<Clamp>(worker)->high};
          simd.extend_range(ends.data(), ends.size(), range);
        }
        std::tie(*frame.at(scale), *frame.at<uint8_t>(zero)) = scale_and_zero_for(range.low, range.high);
      });
}

}  // namespace

std::unique_ptr<Kernel> lower_quantization(const Lowering& lowering) {
  if (!has_vector_kernel(lowering.group.first())) return nullptr;
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    if (binder.input(0).size() == 0) return false;
    const Axes order = order_like(binder.input(0), binder.input(0).shape);
    const Shape& shape = binder.input(0).shape;
    int64_t run = element_count(shape);
    if (binder.input(1).exists() && binder.input(1).size() > 1) {
      run = strides_in_order(shape,
                             order)[normalize_axis(binder.attributes().as<DequantizeAttributes>().axis, shape.size())];
      if (run < kShortestRun) return false;
    }
    const View x = binder.in_order(binder.input(0), order);
    View scale = binder.contiguous(binder.input(1));
    View zero = binder.contiguous(binder.input(2));
    if (binder.operation().is("DynamicQuantizeLinear")) {
      scale = binder.allocate_result(1, DataType::kFloat32, {}, {});
      zero = binder.allocate_result(2, DataType::kUInt8, {}, {});
      emit_choice(binder, simd, x, scale, zero);
    }
    emit_quants(binder, simd, x, scale, zero, binder.allocate_output(0, order), run);
    return true;
  });
}

}  // namespace ferrule::cpu
