// Products and determinants of matrices.
#include "ops/standard/matmul.h"

#include <cmath>

#include "core/data_type.h"
#include "core/integer_math.h"
#include "ops/broadcast.h"
#include "ops/grouped_matmul.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/row_product.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

using MatMulTypes = Types<float, double, int32_t, int64_t, uint32_t, uint64_t>;

template <class Sizes>
Sizes batch_axes(const Sizes& shape) {
  return Sizes(shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2));
}

void matmul_rule(ShapeContext& context) {
  require_common_type(context, kNumbers, {1});
  context.set_shape(0, matmul_shape(context.shape(0), context.shape(1)));
}

void matmul_kernel(KernelContext& context) { matmul(context, context.input(0), context.input(1), context.output()); }

void gemm_rule(ShapeContext& context) {
  require_common_type(context, kNumbers, {1, 2});
  context.set_shape(0, Dims(2));
  const auto gemm = context.attributes().as<GemmAttributes>();
  const auto operand = [&](size_t index, bool is_transposed) {
    Dims shape = context.input(index).shape ? context.shape(index, 2) : Dims(2);
    if (is_transposed) std::swap(shape[0], shape[1]);
    return shape;
  };
  const Dims shape = matmul_shape(operand(0, gemm.transposes_a), operand(1, gemm.transposes_b));
  require_broadcasts_to(context, 2, shape, "C");
  context.set_shape(0, shape);
}

// Whole factors keep integers exact.
template <class T>
T scaled(T value, float factor) {
  if constexpr (std::is_integral_v<T>) {
    if (factor == std::trunc(factor) && std::abs(factor) < 0x1p63F) {
      return kTimes(value, static_cast<T>(static_cast<int64_t>(factor)));
    }
    fail(ErrorCode::kUnsupported, "integers cannot be scaled by {}", factor);
  } else {
    return value * factor;
  }
}

void gemm_kernel(KernelContext& context) {
  const auto gemm = context.attributes().as<GemmAttributes>();
  const auto operand = [&](size_t index, bool is_transposed) {
    const Tensor& given = context.input(index);
    if (!is_transposed) return given;
    Tensor result = context.scratch_tensor(given.type(), {given.dim(1), given.dim(0)});
    copy_permuted(given, given.shape(), {1, 0}, result);
    return result;
  };
  Tensor& y = context.output();
  matmul(context, operand(0, gemm.transposes_a), operand(1, gemm.transposes_b), y);
  dispatch(MatMulTypes{}, y.type(), [&]<class T> {
    for (T& value : y.mutable_values<T>()) value = scaled(value, gemm.alpha);
    if (!context.has_input(2) || gemm.beta == 0) return;
    map_broadcast<T, T, T>(context.threads(), y, context.input(2), y,
                           [=](T product, T c) { return kPlus(product, scaled(c, gemm.beta)); });
  });
}

bool has_batch_or_vector(const Node& gemm) { return gemm.input(0)->info.rank().value_or(2) != 2; }

std::vector<Edge*> expand_gemm_to_matmul(const GraphBuilder& build, const Node& node) {
  const auto gemm = node.attributes.as<GemmAttributes>();
  check(node.input(1)->info.rank().value_or(2) == 2, "B must have rank 2, but its shape is {}",
        node.input(1)->info.shape.value_or(Dims()));
  const auto operand = [&](Edge* x, bool is_transposed) {
    Axes order = natural_order(x->info.rank().value_or(2));
    if (!is_transposed || order.size() < 2) return x;
    std::swap(order.back(), order[order.size() - 2]);
    return build.op("Transpose", {x}, {{"perm", order}});
  };
  const auto times = [&, type = node.input(0)->info.type](Edge* x, float factor) {
    if (is_integer(type) && factor != std::trunc(factor))
      fail(ErrorCode::kUnsupported, "integers cannot be scaled by {}", factor);
    return factor == 1 ? x : build.op("Mul", {x, build.scalar(type, factor)});
  };
  Edge* const product =
      times(build.op("MatMul", {operand(node.input(0), gemm.transposes_a), operand(node.input(1), gemm.transposes_b)}),
            gemm.alpha);
  return {node.input(2) && gemm.beta != 0 ? build.op("Add", {product, times(node.input(2), gemm.beta)}) : product};
}

void grouped_matmul_rule(ShapeContext& context) {
  using enum GroupedMatMulInput;
  require_common_type(context, kFloats, {kGroupWeights, kGroupBias});
  require_type(context, kGroupIndices, {DataType::kInt32, DataType::kInt64});
  context.set_shape(0, Dims(3));
  const Dims& rows = context.shape(kGroupRows, 2);
  Dims weights = context.shape(kGroupWeights, 3);
  if (context.attributes().as<GroupedMatMulAttributes>().transposes_b) std::swap(weights[1], weights[2]);
  check(!differs(rows[1], weights[1]), "the input has {} features, but the weights are for {}", rows[1], weights[1]);
  require_shape(context, kGroupIndices, {rows[0], Dim()}, "the group indices");
  require_shape(context, kGroupBias, {weights[0], weights[2]}, "the bias");
  context.set_shape(0, {rows[0], context.input(kGroupIndices).dim(1), weights[2]});
}

void grouped_matmul_kernel(KernelContext& context) {
  using enum GroupedMatMulInput;
  Tensor& y = context.output();
  const int64_t depth = context.input(kGroupRows).dim(1);
  const int64_t cols = y.dim(2);
  const bool is_transposed = context.attributes().as<GroupedMatMulAttributes>().transposes_b;
  const auto groups = context.scratch_converted(context.input(kGroupIndices), DataType::kInt64).values<int64_t>();
  dispatch(FloatTypes{}, y.type(), [&]<class T> {
    T* const results = y.mutable_values<T>().data();
    for_each_item(context, std::ssize(groups), depth * cols, [&](int64_t item, int /*worker*/) {
      const int64_t group = checked_group(groups[item], context.input(kGroupWeights).dim(0));
      const T* const row = context.input(kGroupRows).values<T>().data() + item / y.dim(1) * depth;
      const T* const weights = context.input(kGroupWeights).values<T>().data() + group * depth * cols;
      for (int64_t col = 0; col < cols; ++col) {
        double sum = context.has_input(kGroupBias) ? context.input(kGroupBias).values<T>()[group * cols + col] : 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += double{row[k]} * weights[is_transposed ? col * depth + k : k * cols + col];
        results[item * cols + col] = static_cast<T>(sum);
      }
    });
  });
}

void det_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  const Dims& shape = shape_of_least_rank(context, 0, 2);
  check(!differs(shape.back(), shape[shape.size() - 2]), "the matrices of {} are not square", shape);
  context.set_shape(0, batch_axes(shape));
}

// By elimination with partial pivoting, which overwrites the matrix.
double determinant(double* matrix, int64_t size) {
  double result = 1;
  for (int64_t column = 0; column < size && result != 0; ++column) {
    double* const top = matrix + column * size;
    double* const end = matrix + size * size;
    double* pivot = top;
    for (double* row = top; row != end; row += size) {
      if (sorts_before(std::abs(pivot[column]), std::abs(row[column]))) pivot = row;
    }
    if (pivot != top) std::swap_ranges(top, top + size, pivot);
    result *= pivot == top ? top[column] : -top[column];
    for (double* row = top + size; row != end; row += size) {
      const double factor = row[column] / top[column];
      for (int64_t i = column; i < size; ++i) row[i] -= factor * top[i];
    }
  }
  return result;
}

void det_kernel(KernelContext& context) {
  const int64_t size = context.input(0).dim(-1);
  Tensor matrices = context.scratch_tensor(DataType::kFloat64, context.input(0).shape());
  store(context.input(0), matrices);
  double* const data = matrices.mutable_values<double>().data();
  generate(context, context.output(), [&](int64_t i) { return determinant(data + i * size * size, size); });
}

}  // namespace

Dims matmul_shape(const Dims& a, const Dims& b) {
  check(!a.empty() && !b.empty() && !differs(a.back(), b[b.size() > 1 ? b.size() - 2 : 0]),
        "cannot multiply matrices of shapes {} and {}", a, b);
  Dims shape = broadcast(batch_axes(a), batch_axes(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

void matmul(const KernelContext& context, const Tensor& a, const Tensor& b, Tensor& y) {
  const int64_t rows = a.rank() > 1 ? a.dim(-2) : 1;
  const int64_t depth = a.dim(-1);
  const int64_t columns = b.rank() > 1 ? b.dim(-1) : 1;
  const Shape batch(y.shape().begin(), y.shape().begin() + std::max({a.rank() - 2, b.rank() - 2, 0}));
  const Strides a_strides = broadcast_strides(batch_axes(a.shape()), batch);
  const Strides b_strides = broadcast_strides(batch_axes(b.shape()), batch);
  const int64_t tiles = ceil_div(columns, kProductTile);
  dispatch(MatMulTypes{}, y.type(), [&]<class T> {
    T* result = y.mutable_values<T>().data();
    Shape index(batch.size());
    for (int64_t left = element_count(batch); left > 0; --left, next_index(index, batch), result += rows * columns) {
      const T* const first = a.values<T>().data() + offset_of(index, a_strides) * rows * depth;
      const T* const second = b.values<T>().data() + offset_of(index, b_strides) * depth * columns;
      // Rows vary fastest, so that a tile of the second matrix stays in the cache.
      for_each_item(context, tiles * rows, depth * kProductTile, [&](int64_t item, int /*worker*/) {
        const int64_t row = item % rows;
        const int64_t column = item / rows * kProductTile;
        multiply_row(first + row * depth, 1, second + column, columns, depth, std::min(kProductTile, columns - column),
                     result + row * columns + column);
      });
    }
  });
}

void add_matmul_ops(Registry& registry) {
  registry.add({.name = "Det", .shape_rule = det_rule, .kernel = det_kernel});
  registry.add({.name = "Gemm",
                .inputs = {2, 3},
                .attributes = typed<GemmAttributes>,
                .shape_rule = gemm_rule,
                .kernel = gemm_kernel,
                .traits = kWidens | kContracts,
                .expand = expand_gemm_to_matmul,
                .needs_expansion = has_batch_or_vector});
  registry.add({.name = "GroupedMatMul",
                .inputs = {3, 4},
                .attributes = typed<GroupedMatMulAttributes>,
                .shape_rule = grouped_matmul_rule,
                .kernel = grouped_matmul_kernel,
                .traits = kWidens | kContracts});
  registry.add({.name = "MatMul",
                .inputs = 2,
                .shape_rule = matmul_rule,
                .kernel = matmul_kernel,
                .traits = kWidens | kContracts});
}

}  // namespace ferrule
