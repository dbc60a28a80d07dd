#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {

extern constinit const SimdKernels kKernels{
    .lanes = kLanes,
    .pointwise = pointwise,
    .scale_and_shift = scale_and_shift,
    .depthwise = depthwise,
    .convolve_planes = convolve_planes,
    .winograd_weights = winograd_weights,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .softmax = softmax,
    .log_softmax = log_softmax,
    .continue_softmax = continue_softmax,
    .scale_rows = scale_rows,
    .normalize = normalize,
    .reduce_row = reduce_row,
    .reduce_columns = reduce_columns,
    .reduce_scattered = reduce_scattered,
    .tally = tally,
    .blend = blend,
    .transpose = transpose,
    .convert = convert,
    .quantize = quantize,
    .quantize_to_16_bits = quantize_to_16_bits,
    .dequantize = dequantize,
    .look_up = look_up,
    .extend_range = extend_range,
    .finish_sums = finish_sums,
    .gemv = gemv,
    .gemv_transposed = gemv_transposed,
    .multiply_doubles = multiply_doubles,
    .multiply_pairs = multiply_pairs,
    .rotate_halves = rotate_halves,
    .optimize = optimize,
    .add_at_maxima = add_at_maxima,
    .multiply_and_add = multiply_and_add,
};

}  // namespace ferrule::cpu::FERRULE_ISA
