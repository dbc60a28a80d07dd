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
  MatrixPacker(const SimdKernels& simd, const Constant& source, const StoredMatrices& stored,
               const PackedMatrix& layout)
      : simd_(simd),
        reader_(source.open()),
        depth_(stored.depth),
        cols_(stored.cols),
        transposed_(stored.transposed),
        taps_(stored.taps),
        step_(std::min(round_up(ceil_div(kChunk, length()), transposed_ ? layout.widest_part(layout.panel_count()) : 4),
                       lines())),
        chunk_(Tensor::empty(DataType::kFloat32, {step_, length()})),
        stored_(source.type() == DataType::kFloat32 ? chunk_ : Tensor::empty(source.type(), chunk_.shape())),
        line_(taps_ > 1 ? length() : 0),
        upright_(transposed_ && layout.kernel->right->type != WeightType::kFloat32 ? step_ * depth_ : 0) {}

  void pack(int64_t index, const PackedMatrix& target) {
    for (int64_t line = 0; line < lines(); line += step_) {
      check_cancellation();
      const Range some{line, std::min(line + step_, lines())};
      read_lines(index * lines() + line, some.size());
      transposed_ ? pack_columns(target.columns(some))
                  : pack_matrix(simd_, {chunk_.data(), cols_, 1}, target.rows(some));
    }
  }

 private:
  static constexpr int64_t kChunk = 32 << 10;

  int64_t length() const { return transposed_ ? depth_ : cols_; }
  int64_t lines() const { return transposed_ ? cols_ : depth_; }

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

  void pack_columns(const PackedMatrix& target) {
    if (upright_.empty()) return pack_matrix(simd_, {chunk_.data(), 1, depth_}, target);
    simd_.transpose({chunk_.values<float>().data(), depth_}, target.cols, depth_, {upright_.data(), target.cols});
    pack_matrix(simd_, {upright_.data(), target.cols, 1}, target);
  }

  const SimdKernels& simd_;
  Constant::Reader reader_;
  int64_t depth_;
  int64_t cols_;
  bool transposed_;
  int64_t taps_;
  int64_t step_;
  Tensor chunk_;
  Tensor stored_;  // The same lines in the source's type. For floats it is the chunk itself.
  std::vector<float> line_;
  std::vector<float> upright_;  // Columns that are turned into rows before they are narrowed.
};

}  // namespace

WeightType packed_type(const Lowering& lowering, const Constant& constant) {
  if (const ConstantPtr& narrow = constant.narrow_source())
    return narrow->type() == DataType::kFloat16 ? WeightType::kFloat16 : WeightType::kBFloat16;
  const bool is_large = constant.byte_size() > Constant::kSmallBytes;
  return lowering.options.mixed_precision && is_large ? WeightType::kFloat16 : WeightType::kFloat32;
}

PackedMatrix pack_constant(const Lowering& lowering, const Constant& constant, StoredMatrices stored) {
  const int64_t count = element_count(constant.shape()) / (stored.depth * stored.cols);
  const PackedMatrix layout = matrix_layout(lowering.simd, stored.depth, stored.cols, packed_type(lowering, constant));
  const std::string form = format_text("{} {} {} {} {}", layout.kernel->right->name, stored.depth, stored.cols,
                                       int{stored.transposed}, stored.taps);
  const Constant* source = constant.narrow_source() ? constant.narrow_source().get() : &constant;
  if (source->transposed_source()) {
    source = source->transposed_source().get();
    stored.transposed = !stored.transposed;
  }
  const auto pack = [&](std::byte* packed) {
    MatrixPacker packer(lowering.simd, *source, stored, layout);
    for (int64_t index = 0; index < count; ++index) packer.pack(index, layout.at(packed).item(index));
  };
  return layout.at(lowering.weights.packed(constant, form, checked_multiply(count, layout.byte_size()), pack));
}

}  // namespace ferrule::cpu
