#include "backend/operands.h"
#include "cuda/lowering.h"

namespace ferrule::cuda {
namespace {

// The fused kernel reads all keys and values for each query. Past this many scores a head, two GEMMs on cuBLASLt,
// which share those reads, are expected to be faster.
constexpr int64_t kMostScores = int64_t{256} * 256;

struct AttentionParts {
  Expression scores;
  int queries;
  int keys;
  int values;
  bool zeroes_nan;
};

bool bind_attention(Binder& binder, const AttentionParts& parts) {
  const View& q = binder.input(parts.queries);
  const View& k = binder.input(parts.keys);
  const View& v = binder.input(parts.values);
  if (std::min({q.rank(), k.rank(), v.rank()}) < 2 || k.size() == 0) return false;
  const size_t rank = binder.output().rank();
  const Shape rows(binder.output().shape.begin(), binder.output().shape.end() - 1);
  const int64_t queries = rows_of(q);
  const int64_t keys = k.shape.back();
  // A mask may broadcast the scores to more queries or keys than the GEMM has.
  if (queries != rows.back() || keys != rows_of(v)) return false;
  if (keys > Attention::kMaxKeys || queries * keys > kMostScores) return false;

  Emitter<Attention> kernel;
  kernel->keys = keys;
  kernel->depth = q.shape.back();
  kernel->value_depth = v.shape.back();
  kernel->zeroes_nan = parts.zeroes_nan;
  kernel->scores = formula_of(parts.scores.program()).value();
  // An operand with a line for each query, whose stride goes to `along`.
  const auto per_query = [&](const View& view, int64_t length, int64_t& along) {
    Shape shape = rows;
    shape.push_back(length);
    const View whole = view.broadcast(shape);
    along = whole.strides.back();
    return whole.sliced(rank - 1, 0, 1).reshaped(rows).value();
  };
  // One with a matrix for each head.
  const auto per_head = [&](const View& view) {
    return view.sliced(view.rank() - 2, 0, 1).sliced(view.rank() - 1, 0, 1).reshaped(batch_of(view)).value();
  };
  const auto for_all_queries = [&](View heads) {
    heads.shape.push_back(1);
    heads.strides.push_back(0);
    return heads.broadcast(rows);
  };
  // Exports go on to put the heads of each query side by side.
  const View result = binder.allocate_output(0, rank == 4 ? Axes{0, 2, 1, 3} : natural_order(rank));
  kernel.writes(kernel->result, per_query(result, v.shape.back(), kernel->result.along[1]));
  kernel.reads(kernel->query, per_query(q, q.shape.back(), kernel->query.along[1]));
  kernel.reads(kernel->key, for_all_queries(per_head(k)));
  kernel->key.along = {k.strides.back(), k.strides[k.rank() - 2]};
  kernel.reads(kernel->value, for_all_queries(per_head(v)));
  kernel->value.along = {v.strides[v.rank() - 2], v.strides.back()};
  const std::vector<View> masks = parts.scores.operands(binder);
  for (size_t i = 1; i < masks.size(); ++i) {
    Lines& mask = kernel->masks.at(i - 1);
    kernel.reads(mask, per_query(masks[i], keys, mask.along[0]));
  }
  kernel->walk = kernel.walk(rows);
  kernel.work().flops = 2.0 * static_cast<double>(element_count(rows) * keys * (kernel->depth + kernel->value_depth));
  kernel.emit(binder, "attention");
  return true;
}

}  // namespace

std::unique_ptr<Kernel> lower_attention(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const AttentionView view(group);
  AttentionParts parts{Expression(view.products), view.queries, view.keys.position, view.values.position,
                       view.zeroes_nan};
  if (view.keys.sharers * view.values.sharers > 1 || !parts.scores.append(group, view.score_steps) ||
      parts.scores.program().reads(Attention::kMaxMasks + 1)) {
    return nullptr;
  }
  return make_kernel([parts = std::move(parts)](Binder& binder) { return bind_attention(binder, parts); });
}

}  // namespace ferrule::cuda
