// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, with a scale that is known only when they run.
#include <algorithm>

#include "core/integer_math.h"
#include "cpu/lowering.h"
#include "ops/dynamic_quantization.h"

namespace ferrule::cpu {
namespace {

void emit_quants(Binder& binder, const SimdKernels& simd, const View& x, const View& scale, const View& zero,
                 const View& y) {
  const bool quantizes = x.type == DataType::kFloat32;
  const bool is_signed = (quantizes ? y : x).type == DataType::kInt8;
  binder.emit(
      {.kernel = quantizes ? "quantize" : "dequantize", .reads = {x, scale, zero}, .writes = {y}},
      [=, &simd, count = x.size(), from = x.address, scale = scale.address, zero = zero.address,
       to = y.address](const Frame& frame) {
        const uint8_t zero_byte = frame.at<uint8_t>(zero) ? *frame.at<uint8_t>(zero) : 0;
        const Quantization how{*frame.at(scale), is_signed ? static_cast<int8_t>(zero_byte) : zero_byte, is_signed};
        const int64_t parts = ceil_div(count, kElementsPerTask);
        frame.environment.threads.for_each(parts, [&](int64_t part, int) {
          const Range range = part_of(count, parts, part, kBufferAlignment);
          quantizes
              ? simd.quantize(frame.at(from) + range.begin, range.size(), how, frame.at<uint8_t>(to) + range.begin)
              : simd.dequantize(frame.at<uint8_t>(from) + range.begin, range.size(), how, frame.at(to) + range.begin);
        });
      });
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
  return make_kernel([&simd = lowering.simd](Binder& binder) {
    if (binder.input(0).size() == 0) return false;
    const Axes order = order_like(binder.input(0), binder.input(0).shape);
    const View x = binder.in_order(binder.input(0), order);
    View scale = binder.input(1);
    View zero = binder.input(2);
    if (binder.operation().is("DynamicQuantizeLinear")) {
      scale = binder.output(1).exists() ? binder.allocate_output(1) : binder.allocate_floats(1);
      zero = binder.output(2).exists() ? binder.allocate_output(2) : binder.allocate(DataType::kUInt8, {}, {});
      emit_choice(binder, simd, x, scale, zero);
    }
    emit_quants(binder, simd, x, scale, zero, binder.allocate_output(0, order));
    return true;
  });
}

}  // namespace ferrule::cpu
