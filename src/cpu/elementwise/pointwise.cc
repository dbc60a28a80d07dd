#include "cpu/elementwise/pointwise.h"

#include <algorithm>

#include "core/buffer.h"

namespace ferrule::cpu {
namespace {

using Term = PointwiseProgram::Term;
using Kind = Term::Kind;
using Element = MatrixOperand::Element;
using Argument = PointwiseBlock::Argument;

// Small enough that the values of a typical program stay in the first-level cache.
constexpr int64_t kBlockSize = 512;
constexpr int64_t kBlockRows = kBlockSize / kMaxLanes;

template <class T>
Argument gather(const T* data, const MatrixOperand& operand, int64_t rows, int64_t cols, float* spare) {
  const bool is_uniform = operand.col_step == 0;
  const int64_t width = is_uniform ? kMaxLanes : cols;
  for (int64_t row = 0; row < (operand.row_stride == 0 ? 1 : rows); ++row) {
    const T* const source = data + row * operand.row_stride;
    if (is_uniform) {
      std::fill_n(spare + row * kMaxLanes, kMaxLanes, static_cast<float>(*source));
    } else {
      for (int64_t col = 0; col < cols; ++col) spare[row * cols + col] = source[col * operand.col_step];
    }
  }
  return {spare, operand.row_stride == 0 ? 0 : width, is_uniform ? 0 : 1};
}

bool is_readable(const MatrixOperand& operand) { return operand.element == Element::kFloat && operand.col_step == 1; }

// Calls `convert(row, count)` on each row, or on all at once if they follow one another.
template <class Convert>
void for_each_run(int64_t rows, int64_t cols, int64_t stride, Convert convert) {
  if (stride == cols) return convert(0, rows * cols);
  for (int64_t row = 0; row < rows; ++row) convert(row, cols);
}

Argument dequantized(const SimdKernels& simd, const MatrixOperand& operand, const Term& term, int64_t rows,
                     int64_t cols, float* spare) {
  const auto* const bytes = static_cast<const uint8_t*>(operand.data);
  const bool is_signed = operand.element == Element::kInt8;
  if (operand.col_step == 1) {
    for_each_run(rows, cols, operand.row_stride, [&](int64_t row, int64_t count) {
      simd.dequantize(bytes + row * operand.row_stride, count, {term.alpha, static_cast<int32_t>(term.beta), is_signed},
                      spare + row * cols);
    });
    return {spare, cols, 1};
  }
  const Argument quants = is_signed ? gather(reinterpret_cast<const int8_t*>(bytes), operand, rows, cols, spare)
                                    : gather(bytes, operand, rows, cols, spare);
  const int64_t count = (quants.stride == 0 ? 1 : rows) * (quants.step == 0 ? kMaxLanes : cols);
  for (float& value : std::span(spare, count)) value = (value - term.beta) * term.alpha;
  return quants;
}

// The operand in place if vectors can read it there, and otherwise a copy in `spare`.
Argument stage(const SimdKernels& simd, const MatrixOperand& operand, const Term& term, int64_t rows, int64_t cols,
               float* spare) {
  if (operand.element == Element::kBool)
    return gather(static_cast<const uint8_t*>(operand.data), operand, rows, cols, spare);
  if (operand.element != Element::kFloat) return dequantized(simd, operand, term, rows, cols, spare);
  const auto* const data = static_cast<const float*>(operand.data);
  return is_readable(operand) ? Argument{data, operand.row_stride, 1} : gather(data, operand, rows, cols, spare);
}

}  // namespace

void run_pointwise(const SimdKernels& simd, const PointwiseProgram& program, std::span<const MatrixOperand> operands,
                   int64_t rows, int64_t cols, void* result, int64_t result_stride) {
  constexpr size_t kMaxTerms = PointwiseProgram::kMaxTerms;
  const std::span<const Term> terms = program.terms();
  const std::optional<Quantization>& quantization = program.result_quantization();
  alignas(kBufferAlignment) float spare[kMaxTerms][kBlockSize];
  Argument values[kMaxTerms];
  for (size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].kind != Kind::kConstant) continue;
    std::fill_n(spare[i], kMaxLanes, terms[i].alpha);
    values[i] = {spare[i], 0, 0};
  }
  // One operation on operands that it can read in place has no use for blocks.
  const bool is_direct = !quantization && std::all_of(terms.begin(), terms.end() - 1, [&](const Term& term) {
    return term.kind == Kind::kConstant || (term.kind == Kind::kOperand && is_readable(operands[term.operand]));
  });
  const int64_t block_rows = is_direct ? rows : std::clamp<int64_t>(kBlockSize / cols, 1, kBlockRows);
  const int64_t block_cols = is_direct ? cols : kBlockSize;
  PointwiseBlock block;
  for (int64_t row = 0; row < rows; row += block_rows) {
    for (int64_t col = 0; col < cols; col += block_cols) {
      block.rows = std::min(block_rows, rows - row);
      block.cols = std::min(block_cols, cols - col);
      for (size_t i = 0; i < terms.size(); ++i) {
        const Term& term = terms[i];
        if (term.kind == Kind::kOperand) {
          values[i] = stage(simd, operands[term.operand].from(row, col), term, block.rows, block.cols, spare[i]);
        }
        if (term.kind != Kind::kOperation) continue;
        block.opcode = term.opcode;
        block.alpha = term.alpha;
        block.beta = term.beta;
        for (size_t k = 0; k < 3 && term.arguments[k] >= 0; ++k) block.arguments[k] = values[term.arguments[k]];
        block.result = i + 1 == terms.size() && !quantization
                           ? MutableRows{static_cast<float*>(result) + row * result_stride + col, result_stride}
                           : MutableRows{spare[i], block.cols};
        simd.pointwise(block);
        values[i] = {block.result.data, block.result.stride, 1};
      }
      if (!quantization) continue;
      for_each_run(block.rows, block.cols, result_stride, [&](int64_t line, int64_t count) {
        simd.quantize(block.result.data + line * block.cols, count, *quantization,
                      static_cast<uint8_t*>(result) + (row + line) * result_stride + col);
      });
    }
  }
}

}  // namespace ferrule::cpu
