#include "cpu/gemm/lower_weights.h"

#include <algorithm>
#include <cmath>

#include "core/cancellation.h"
#include "cpu/elementwise/lower_cast.h"
#include "cpu/gemm/packing.h"
#include "cpu/gemm/weight_survey.h"

namespace ferrule::cpu {
namespace {

// Reads matrices as floats, a block at a time, through buffers that stay in the cache.
class BlockReader {
 public:
  /// A block of a transposed matrix has a row for each of `cols`.
  using Visit = FunctionRef<void(Rows block, Range rows, Range cols)>;

  /// Each block starts at a panel of the layout, and at a depth at which that can be cut.
  BlockReader(const SimdKernels& simd, const Constant& constant, const StoredMatrices& stored,
              const PackedMatrix& layout)
      : simd_(simd), stored_(stored) {
    const Constant* source = constant.narrow_source() ? constant.narrow_source().get() : &constant;
    if (source->transposed_source()) {
      source = source->transposed_source().get();
      stored_.transposed = !stored_.transposed;
    }
    reader_ = source->open();
    const int64_t panel_width = layout.widest_part(layout.panel_count());
    const int64_t unit = is_transposed() ? panel_width : std::max<int64_t>(layout.depth_unit(), 4);
    height_ = std::min(round_up(ceil_div(kBlockFloats, length()), unit), lines());
    const bool is_whole_lines = is_transposed() || stored_.taps > 1 || height_ * length() <= kMostBlockFloats;
    width_ = is_whole_lines ? length() : round_up(kMostBlockFloats / height_, panel_width);
    floats_ = Tensor::empty(DataType::kFloat32, {height_ * width_});
    raw_ = source->type() == DataType::kFloat32 ? floats_ : Tensor::empty(source->type(), floats_.shape());
    line_.resize(stored_.taps > 1 ? length() : 0);
  }

  bool is_transposed() const { return stored_.transposed; }

  void for_each_block(int64_t matrix, Visit visit) {
    for (int64_t line = 0; line < lines(); line += height_) {
      for (int64_t start = 0; start < length(); start += width_) {
        check_cancellation();
        const Range some_lines{line, std::min(line + height_, lines())};
        const Range within{start, std::min(start + width_, length())};
        const Rows block = read((matrix * lines() + line) * length() + start, some_lines.size(), within.size());
        is_transposed() ? visit(block, within, some_lines) : visit(block, some_lines, within);
      }
    }
  }

 private:
  static constexpr int64_t kBlockFloats = 32 << 10;
  static constexpr int64_t kMostBlockFloats = 1 << 20;

  int64_t length() const { return is_transposed() ? stored_.depth : stored_.cols; }
  int64_t lines() const { return is_transposed() ? stored_.cols : stored_.depth; }

  Rows read(int64_t first, int64_t count, int64_t width) {
    const size_t size = element_size(raw_.type());
    const int64_t reads = width == length() ? 1 : count;
    const size_t bytes = count / reads * width * size;
    for (int64_t i = 0; i < reads; ++i)
      reader_((first + i * length()) * size, {static_cast<std::byte*>(raw_.mutable_data()) + i * bytes, bytes});
    float* const floats = floats_.mutable_values<float>().data();
    if (raw_.type() != DataType::kFloat32)
      convert_fast(simd_, raw_.data(), raw_.type(), floats, DataType::kFloat32, count * width);
    const int64_t channels = length() / stored_.taps;
    for (int64_t i = 0; stored_.taps > 1 && i < count; ++i) {
      simd_.transpose({floats + i * width, stored_.taps}, channels, stored_.taps, {line_.data(), channels});
      std::ranges::copy(line_, floats + i * width);
    }
    return {floats, width};
  }

  const SimdKernels& simd_;
  StoredMatrices stored_;
  Constant::Reader reader_;
  int64_t height_;  // Of a block, in lines.
  int64_t width_;
  Tensor floats_;
  Tensor raw_;  // The same block in the source's type. For floats it is `floats_` itself.
  std::vector<float> line_;
};

int64_t matrix_count(const Constant& constant, const StoredMatrices& stored) {
  return element_count(constant.shape()) / (stored.depth * stored.cols);
}

std::string form_of(std::string_view name, const StoredMatrices& stored) {
  return format_text("{} {} {} {} {}", name, stored.depth, stored.cols, int{stored.transposed}, stored.taps);
}

WeightType stored_type(const Lowering& lowering, const Constant& constant) {
  if (const ConstantPtr& narrow = constant.narrow_source())
    return narrow->type() == DataType::kFloat16 ? WeightType::kFloat16 : WeightType::kBFloat16;
  const bool is_large = constant.byte_size() > Constant::kSmallBytes;
  return lowering.options.mixed_precision && is_large ? WeightType::kFloat16 : WeightType::kFloat32;
}

// Null if some matrix cannot be balanced. The verdict is kept with the packed weights, so an engine file has it too.
const float* find_row_scales(const Lowering& lowering, const Constant& constant, const StoredMatrices& stored) {
  const int64_t count = matrix_count(constant, stored);
  const auto survey_all = [&](std::byte* memory) {
    const std::span scales(reinterpret_cast<float*>(memory), count * stored.depth);
    BlockReader reader(lowering.simd, constant, stored, matrix_layout(lowering.simd, stored.depth, stored.cols));
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      WeightSurvey survey(stored.depth, stored.cols);
      reader.for_each_block(matrix, [&](Rows block, Range rows, Range cols) {
        survey.add(lowering.simd, block, rows, cols, reader.is_transposed());
      });
      if (survey.find_row_scales(scales.subspan(matrix * stored.depth, stored.depth))) continue;
      std::ranges::fill(scales, NAN);
      return;
    }
  };
  const auto* const scales = static_cast<const float*>(lowering.weights.packed(
      constant, form_of("row scales", stored), count * stored.depth * sizeof(float), survey_all));
  return std::isnan(scales[0]) ? nullptr : scales;
}

}  // namespace

PackedMatrix constant_layout(const Lowering& lowering, const Constant& constant, StoredMatrices stored) {
  const auto cheapest = [&](bool may_balance) {
    return rounded_layout(lowering.simd, stored.depth, stored.cols, lowering.accuracy, stored_type(lowering, constant),
                          may_balance, stored.taps);
  };
  PackedMatrix layout = cheapest(true);
  if (!layout.kernel->right->is_balanced) return layout;
  layout.row_scales = find_row_scales(lowering, constant, stored);
  return layout.row_scales ? layout : cheapest(false);
}

PackedMatrix pack_constant(const Lowering& lowering, const Constant& constant, StoredMatrices stored) {
  const SimdKernels& simd = lowering.simd;
  const int64_t count = matrix_count(constant, stored);
  const PackedMatrix layout = constant_layout(lowering, constant, stored);
  const auto pack = [&](std::byte* packed) {
    BlockReader reader(simd, constant, stored, layout);
    std::vector<float> upright;
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      reader.for_each_block(matrix, [&](Rows block, Range rows, Range cols) {
        MatrixOperand source{block.data, block.stride, 1};
        if (reader.is_transposed() && layout.kernel->right->type == WeightType::kFloat32) {
          source = {block.data, 1, block.stride};
        } else if (reader.is_transposed()) {
          upright.resize(rows.size() * cols.size());
          simd.transpose(block, cols.size(), rows.size(), {upright.data(), cols.size()});
          source = {upright.data(), cols.size(), 1};
        }
        pack_matrix(simd, source, layout.at(packed).item(matrix).rows(rows).columns(cols));
      });
    }
  };
  return layout.at(lowering.weights.packed(constant, form_of(layout.kernel->right->name, stored),
                                           checked_multiply(count, layout.byte_size()), pack));
}

}  // namespace ferrule::cpu
