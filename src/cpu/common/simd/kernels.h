// The kernels of one instruction set. SimdKernels says what each does.
#pragma once

#include "cpu/common/simd/vector.h"

namespace ferrule::cpu::FERRULE_ISA {

int64_t multiply_and_add(int64_t rounds);
void pointwise(const PointwiseBlock& block);
void scale_and_shift(const PointwiseBlock& block);
void depthwise(const DepthwiseRow& row);
void convolve_planes(const float* const* runs, int64_t depth, Rows filters, int64_t count, int64_t length,
                     MutableRows y);

void winograd_weights(WinogradForm down, WinogradForm across, int64_t count, const float* const* taps,
                      MutableRows points);
void winograd_input(const WinogradTile& tile, const float* image, float* points);
void winograd_output(const WinogradTile& tile, const float* points, const float* bias, Clamp clamp, float* image);
void winograd_output_gradient(const WinogradTile& tile, const float* image, float* points);
void winograd_weight_gradient(int64_t count, Rows points, MutableRows taps);

void softmax(const float* x, int64_t count, float* y);
void log_softmax(const float* x, int64_t count, float* y);
void continue_softmax(MutableRows x, int64_t rows, int64_t cols, const OnlineSoftmax& state);
void scale_rows(MutableRows x, int64_t rows, int64_t cols, const float* factors);
void normalize(const float* x, int64_t count, bool centered, float epsilon, const float* scale, const float* bias,
               int64_t step, float* y);

float reduce_row(Reduction reduction, const float* x, int64_t count);
void reduce_columns(Reduction reduction, Rows x, int64_t rows, int64_t cols, float scale, float* y);
void reduce_scattered(Reduction reduction, const float* const* x, int64_t rows, int64_t cols, float scale, float* y);
void tally(Rows x, int64_t rows, int64_t cols, Magnitudes of_rows, Magnitudes of_cols);
void blend(const float* const* x, const float* weights, int64_t rows, int64_t cols, float* y);

void transpose(Rows x, int64_t rows, int64_t cols, MutableRows y);
int64_t convert(Conversion conversion, const void* source, int64_t count, void* target);

void quantize(const float* x, int64_t count, Quantization quantization, uint8_t* y);
void quantize_to_16_bits(const float* x, int64_t count, Quantization quantization, uint16_t* y);
void dequantize(const uint8_t* x, int64_t count, Quantization quantization, float* y);
void look_up(const uint8_t* x, int64_t count, const uint8_t* table, uint8_t* y);
void extend_range(const float* x, int64_t count, Clamp& range);
void finish_sums(Rows sums, int64_t cols, const GemmBlock& block);

void gemv(Rows x, int64_t rows, int64_t cols, Rows vectors, int64_t count, MutableRows y);
void gemv_transposed(Rows x, int64_t rows, int64_t cols, Rows weights, int64_t count, MutableRows y);
void multiply_doubles(const double* a, int64_t a_stride, int64_t rows, int64_t depth, const double* panel,
                      double* sums);
void multiply_pairs(const int32_t* a, int64_t rows, int64_t pairs, const int32_t* panel, int64_t cols, int32_t* c,
                    int64_t c_stride);
void rotate_halves(const float* x, int64_t pairs, const float* cosines, const float* sines, float* y);

void optimize(const OptimizerStep& step, int64_t begin, int64_t end);
void add_at_maxima(const float* const* x, float* const* sums, int64_t rows, int64_t cols, const float* addends);
void add_products(Rows a, Rows b, int64_t rows, int64_t cols, float* sums);
void softmax_gradient(const float* y, int64_t count, float scale, float* gradient);
void normalize_gradient(const float* x, const float* gradient, int64_t count, bool centered, float epsilon,
                        const float* scale, float* of_x, float* of_scale);
void lstm_gradient(const float* saved, int64_t hidden, const float* of_state, float* of_cell, float* of_gates);
void gru_gradient(const float* saved, int64_t hidden, float* of_state, float* of_gates, float* of_products);

}  // namespace ferrule::cpu::FERRULE_ISA
