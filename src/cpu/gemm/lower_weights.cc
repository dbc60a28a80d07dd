#include "cpu/gemm/lower_weights.h"

#include <algorithm>

#include "core/cancellation.h"
#include "cpu/elementwise/lower_cast.h"
#include "cpu/gemm/packing.h"

namespace ferrule::cpu {
namespace {

// Some lines of a matrix at a time pass through buffers that stay in the cache.
class MatrixPacker {
 public:
  MatrixPacker(const SimdKernels& simd, const Constant& source, const MatrixLayout& layout, DataType type)
      : simd_(simd),
        reader_(source.open()),
        depth_(layout.depth),
        cols_(layout.cols),
        transposed_(layout.transposed),
        taps_(layout.taps),
        type_(type),
        step_(std::min(round_up(ceil_div(kChunk, length()), transposed_ ? simd.panel_width : 4), lines())),
        chunk_(Tensor::empty(DataType::kFloat32, {step_, length()})),
        stored_(source.type() == DataType::kFloat32 ? chunk_ : Tensor::empty(source.type(), chunk_.shape())),
        line_(taps_ > 1 ? length() : 0),
        panels_(Tensor::empty(DataType::kFloat32, {type == DataType::kFloat32 ? 0
                                                   : transposed_              ? packed_size(simd, depth_, step_)
                                                                              : packed_size(simd, step_, cols_)})) {}

  void pack(int64_t matrix, std::byte* packed) {
    for (int64_t line = 0; line < lines(); line += step_) {
      check_cancellation();
      const int64_t count = std::min(step_, lines() - line);
      read_lines(matrix * lines() + line, count);
      std::byte* const target = packed + line * (transposed_ ? depth_ : simd_.panel_width) * element_size(type_);
      transposed_ ? pack_columns(count, target) : pack_some_rows(count, target);
    }
  }

 private:
  static constexpr int64_t kChunk = 32 << 10;

  int64_t length() const { return transposed_ ? depth_ : cols_; }
  int64_t lines() const { return transposed_ ? cols_ : depth_; }
  bool narrows() const { return type_ != DataType::kFloat32; }
  float* floats_for(std::byte* target) { return static_cast<float*>(narrows() ? panels_.mutable_data() : target); }

  void read_lines(int64_t first, int64_t count) {
    const size_t line_bytes = length() * element_size(stored_.type());
    reader_(first * line_bytes, {static_cast<std::byte*>(stored_.mutable_data()), count * line_bytes});
    float* line = chunk_.mutable_values<float>().data();
    if (stored_.type() != DataType::kFloat32)
      convert_fast(simd_, stored_.data(), stored_.type(), line, DataType::kFloat32, count * length());
    for (const int64_t channels = length() / taps_; taps_ > 1 && count > 0; --count, line += length()) {
      simd_.transpose({line, taps_}, channels, taps_, {line_.data(), channels});
      std::ranges::copy(line_, line);
    }
  }

  void pack_columns(int64_t count, std::byte* target) {
    float* const floats = floats_for(target);
    pack_matrix(simd_, {chunk_.data(), 1, depth_}, depth_, count, floats);
    if (narrows()) convert_fast(simd_, floats, DataType::kFloat32, target, type_, packed_size(simd_, depth_, count));
  }

  void pack_some_rows(int64_t count, std::byte* target) {
    const int64_t width = simd_.panel_width;
    float* const floats = floats_for(target);
    pack_rows(simd_, {chunk_.data(), cols_, 1}, count, cols_, floats, (narrows() ? count : depth_) * width);
    for (int64_t col = 0; narrows() && col < cols_; col += width) {
      convert_fast(simd_, floats + col * count, DataType::kFloat32, target + col * depth_ * element_size(type_), type_,
                   count * width);
    }
  }

  const SimdKernels& simd_;
  Constant::Reader reader_;
  int64_t depth_;
  int64_t cols_;
  bool transposed_;
  int64_t taps_;
  DataType type_;
  int64_t step_;
  Tensor chunk_;
  Tensor stored_;  // The same lines in the source's type. For floats it is the chunk itself.
  std::vector<float> line_;
  Tensor panels_;
};

}  // namespace

DataType packed_type(const Lowering& lowering, const Constant& constant) {
  if (constant.narrow_source()) return constant.narrow_source()->type();
  const bool is_large = constant.byte_size() > Constant::kSmallBytes;
  return lowering.options.mixed_precision && is_large ? DataType::kFloat16 : DataType::kFloat32;
}

Weights pack_constant(const Lowering& lowering, const Constant& constant, MatrixLayout layout) {
  const int64_t matrices = element_count(constant.shape()) / (layout.depth * layout.cols);
  const DataType type = packed_type(lowering, constant);
  const int64_t matrix_bytes =
      checked_multiply(packed_size(lowering.simd, layout.depth, layout.cols), static_cast<int64_t>(element_size(type)));
  const std::string form =
      format_text("matrix {} {} {} {} {}", layout.depth, layout.cols, int{layout.transposed}, layout.taps, type);
  const Constant* source = constant.narrow_source() ? constant.narrow_source().get() : &constant;
  if (source->transposed_source()) {
    source = source->transposed_source().get();
    layout.transposed = !layout.transposed;
  }
  const void* const data =
      lowering.weights.packed(constant, form, checked_multiply(matrices, matrix_bytes), [&](std::byte* packed) {
        MatrixPacker packer(lowering.simd, *source, layout, type);
        for (int64_t matrix = 0; matrix < matrices; ++matrix) packer.pack(matrix, packed + matrix * matrix_bytes);
      });
  return {data, type == DataType::kFloat32   ? WeightFormat::kFloat32
                : type == DataType::kFloat16 ? WeightFormat::kFloat16
                                             : WeightFormat::kBFloat16};
}

}  // namespace ferrule::cpu
