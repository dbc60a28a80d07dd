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

// A whole program of `clamp(x * factor + addend)`, as a normalization with fixed statistics is.
struct AffineProgram {
  std::array<int, 3> arguments;
  Clamp clamp;
};

std::optional<AffineProgram> as_affine(std::span<const Term> terms) {
  const auto is = [&](int index, Opcode opcode) {
    return terms[index].kind == Kind::kOperation && terms[index].opcode == opcode;
  };
  const int last = static_cast<int>(terms.size()) - 1;
  const bool clamps = is(last, Opcode::kClamp);
  const int sum = clamps ? terms[last].arguments[0] : last;
  if (!is(sum, Opcode::kAdd) || !is(terms[sum].arguments[0], Opcode::kMul) ||
      std::ranges::count(terms, Kind::kOperation, &Term::kind) != (clamps ? 3 : 2) ||
      is(terms[sum].arguments[1], Opcode::kMul))
    return std::nullopt;
  const Term& product = terms[terms[sum].arguments[0]];
  return AffineProgram{{product.arguments[0], product.arguments[1], terms[sum].arguments[1]},
                       clamps ? Clamp{terms[last].alpha, terms[last].beta} : Clamp()};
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
  const std::optional<AffineProgram> affine = as_affine(terms);
  // One pass over operands that it can read in place has no use for blocks, but those of one value are staged by rows.
  const auto is_read = [&](bool (*test)(const MatrixOperand&)) {
    return !quantization && std::all_of(terms.begin(), terms.end() - 1, [&](const Term& term) {
      return term.kind == Kind::kOperand ? test(operands[term.operand]) : term.kind == Kind::kConstant || affine;
    });
  };
  const bool is_direct = is_read(is_readable);
  const bool takes_whole_rows =
      is_read([](const MatrixOperand& operand) { return is_readable(operand) || operand.col_step == 0; });
  const int64_t block_rows = is_direct          ? rows
                             : takes_whole_rows ? kBlockRows
                                                : std::clamp<int64_t>(kBlockSize / cols, 1, kBlockRows);
  const int64_t block_cols = takes_whole_rows ? cols : kBlockSize;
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
        if (term.kind != Kind::kOperation || (affine && i + 1 < terms.size())) continue;
        block.opcode = term.opcode;
        block.alpha = affine ? affine->clamp.low : term.alpha;
        block.beta = affine ? affine->clamp.high : term.beta;
        const std::array<int, 3>& arguments = affine ? affine->arguments : term.arguments;
        for (size_t k = 0; k < 3 && arguments[k] >= 0; ++k) block.arguments[k] = values[arguments[k]];
        block.result = i + 1 == terms.size() && !quantization
                           ? MutableRows{static_cast<float*>(result) + row * result_stride + col, result_stride}
                           : MutableRows{spare[i], block.cols};
        (affine ? simd.scale_and_shift : simd.pointwise)(block);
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
