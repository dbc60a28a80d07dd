#include "cpu/pack_constant.h"

#include <algorithm>

#include "cpu/cast.h"
#include "cpu/kernels/packing.h"

namespace ferrule::cpu {
namespace {

DataType stored_type(const Lowering& lowering, const Constant& constant) {
  const DataType original = constant.original_type();
  if (original == DataType::kFloat16 || original == DataType::kBFloat16) return original;
  const bool is_large = constant.byte_size() > Constant::kSmallBytes;
  return lowering.options.mixed_precision && is_large ? DataType::kFloat16 : DataType::kFloat32;
}

Weights store(const Lowering& lowering, const Constant& constant, const std::string& form, DataType type, int64_t count,
              FunctionRef<void(std::byte*)> pack) {
  const auto bytes = static_cast<size_t>(checked_multiply(count, static_cast<int64_t>(element_size(type))));
  const WeightFormat format = type == DataType::kFloat32   ? WeightFormat::kFloat32
                              : type == DataType::kFloat16 ? WeightFormat::kFloat16
                                                           : WeightFormat::kBFloat16;
  return {lowering.weights.packed(constant, format_text("{} {}", form, type), bytes, pack), format};
}

// Some lines of a matrix at a time pass through buffers that stay in the cache.
class MatrixPacker {
 public:
  MatrixPacker(const SimdKernels& simd, const Constant& constant, int64_t depth, int64_t cols, bool transposed,
               DataType type)
      : simd_(simd),
        reader_(constant.open()),
        depth_(depth),
        cols_(cols),
        transposed_(transposed),
        type_(type),
        step_(std::min(round_up(ceil_div(kChunk, length()), transposed ? simd.panel_width : 4), lines())),
        chunk_(Tensor::empty(DataType::kFloat32, {step_, length()})),
        panels_(Tensor::empty(DataType::kFloat32, {type == DataType::kFloat32 ? 0
                                                   : transposed               ? packed_size(simd, depth, step_)
                                                                              : packed_size(simd, step_, cols)})) {}

  void pack(int64_t matrix, std::byte* packed) {
    for (int64_t line = 0; line < lines(); line += step_) {
      const int64_t count = std::min(step_, lines() - line);
      read_floats(reader_, (matrix * lines() + line) * length(),
                  chunk_.mutable_values<float>().first(count * length()));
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
  DataType type_;
  int64_t step_;
  Tensor chunk_;
  Tensor panels_;
};

}  // namespace

Weights pack_constant(const Lowering& lowering, const Constant& constant, int64_t depth, int64_t cols,
                      bool transposed) {
  const int64_t matrices = element_count(constant.shape()) / (depth * cols);
  const int64_t size = packed_size(lowering.simd, depth, cols);
  const DataType type = stored_type(lowering, constant);
  const std::string form = format_text("matrix {} {} {}", depth, cols, int{transposed});
  return store(lowering, constant, form, type, matrices * size, [&](std::byte* packed) {
    MatrixPacker packer(lowering.simd, constant, depth, cols, transposed, type);
    for (int64_t matrix = 0; matrix < matrices; ++matrix)
      packer.pack(matrix, packed + matrix * size * element_size(type));
  });
}

Weights pack_constant(const Lowering& lowering, const Constant& constant, const std::string& form, int64_t count,
                      bool may_narrow, FunctionRef<void(float*)> pack) {
  const DataType type = may_narrow ? stored_type(lowering, constant) : DataType::kFloat32;
  return store(lowering, constant, form, type, count, [&](std::byte* packed) {
    if (type == DataType::kFloat32) return pack(reinterpret_cast<float*>(packed));
    const Buffer floats = Buffer::long_lived(static_cast<size_t>(count) * sizeof(float));
    pack(reinterpret_cast<float*>(floats.data()));
    convert_fast(lowering.simd, floats.data(), DataType::kFloat32, packed, type, count);
  });
}

}  // namespace ferrule::cpu
