#include "ops/fused/packed_rows.h"

#include <algorithm>
#include <cstring>

#include "ops/fused/fused.h"
#include "ops/kernel_tools.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

constexpr std::string_view kPackRows = "PackRows";
constexpr std::string_view kUnpackRows = "UnpackRows";

void pack_rows_rule(ShapeContext& context) {
  context.set_shape(0, {1, context.input(1).dim(0), context.input(0).dim(2)});
}

void unpack_rows_rule(ShapeContext& context) {
  const Dims sizes = context.elements(2).value_or(Dims(2));
  context.set_shape(0, {sizes[0], sizes[1], context.input(0).dim(2)});
}

void copy_chosen_rows(KernelContext& context, FunctionRef<int64_t(int64_t row)> source_of) {
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  const int64_t bytes = y.dim(2) * static_cast<int64_t>(element_size(y.type()));
  for_each_item(context, y.dim(0) * y.dim(1), y.dim(2), [&](int64_t row, int) {
    const int64_t source = normalize_index(source_of(row), x.dim(0) * x.dim(1));
    std::memcpy(static_cast<std::byte*>(y.mutable_data()) + row * bytes,
                static_cast<const std::byte*>(x.data()) + source * bytes, bytes);
  });
}

void pack_rows_kernel(KernelContext& context) {
  const std::span<const int64_t> kept = context.input(1).values<int64_t>();
  copy_chosen_rows(context, [&](int64_t row) { return kept[row]; });
}

void unpack_rows_kernel(KernelContext& context) {
  const std::span<const int64_t> kept = context.input(1).values<int64_t>();
  copy_chosen_rows(context, [&](int64_t row) { return std::ranges::upper_bound(kept, row) - kept.begin() - 1; });
}

Edge* build_row_op(const GraphBuilder& build, std::string_view op_type, std::vector<Edge*> inputs) {
  return build.node({.op_type = std::string(op_type), .domain = std::string(kFusedDomain)}, std::move(inputs), 1)[0];
}

}  // namespace

bool packs_or_unpacks_rows(const Operation& operation) {
  return is_fused(operation, kPackRows) || is_fused(operation, kUnpackRows);
}

Edge* build_pack_rows(const GraphBuilder& build, Edge* padded, Edge* kept) {
  return build_row_op(build, kPackRows, {padded, kept});
}

Edge* build_unpack_rows(const GraphBuilder& build, Edge* packed, Edge* kept, Edge* padded_shape) {
  return build_row_op(build, kUnpackRows, {packed, kept, padded_shape});
}

void add_packed_row_ops(Registry& registry) {
  registry.add({.domain = kFusedDomain,
                .name = kPackRows,
                .inputs = 2,
                .shape_rule = pack_rows_rule,
                .kernel = pack_rows_kernel,
                .traits = kMovesElements});
  registry.add({.domain = kFusedDomain,
                .name = kUnpackRows,
                .inputs = 3,
                .shape_rule = unpack_rows_rule,
                .kernel = unpack_rows_kernel,
                .shape_inputs = {2},
                .traits = kMovesElements});
}

}  // namespace ferrule
