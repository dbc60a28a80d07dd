#include "cpu/kernels/attention.h"

#include <algorithm>
#include <numeric>

#include "backend/operands.h"
#include "cpu/expression.h"
#include "cpu/kernels/token_attention.h"

namespace ferrule::cpu {
namespace {

// Matrices in the last two axes of a view whose other axes are broadcast to the heads.
struct HeadMatrices {
  Address address;
  Strides strides;
  int64_t sharers = 1;  // Neighbouring heads that read the same matrix.

  MatrixOperand of(const Frame& frame, const Shape& heads, int64_t head) const {
    const int64_t place = sharers > 1 ? head % heads.back() : 0;
    return {frame.at(address) + offset_at(head - place + place / sharers, heads, strides), strides[heads.size()],
            strides.back()};
  }
};

// Where the operands of each head lie.
struct BoundHeads {
  Attention::Head at(const Frame& frame, int64_t head) const {
    Attention::Head result{
        queries.of(frame, shape, head).rows(),
        keys.of(frame, shape, head),
        values.of(frame, shape, head),
        {frame.at(output.address) + offset_at(head, shape, output.strides), output.strides[shape.size()]},
        scores.operands(frame)};
    for (size_t i = 0; i < result.scores.size(); ++i)
      result.scores[i] = result.scores[i].advanced(offset_at(head, shape, mask_strides[i]));
    return result;
  }

  Shape shape;
  HeadMatrices queries;
  HeadMatrices keys;
  HeadMatrices values;
  HeadMatrices output;
  BoundEpilogue scores;
  std::vector<Strides> mask_strides;
};

// The right-hand operand of one of the two products.
struct Source {
  Source(const NodeGroup& group, const Node& product) : position(group.position(product.input(1))) {
    if (position >= 0) return;
    const Node& repeat = *product.input(1)->producer();
    position = group.position(repeat.input(0));
    sharers = repeat.output()->info.dim(1).value() / repeat.input(0)->info.dim(1).value();
  }

  int position;
  int64_t sharers = 1;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Lowering& lowering, const Node& product, Expression scores, bool zeroes_nan)
      : simd_(lowering.simd),
        scores_(std::move(scores)),
        queries_(lowering.group.position(product.input(0))),
        keys_(lowering.group, product),
        values_(lowering.group, *lowering.group.nodes().back()),
        workspace_limit_(lowering.options.workspace_limit),
        zeroes_nan_(zeroes_nan) {}

  bool bind(Binder& binder) const override {
    View queries = binder.input(queries_);
    const View& keys = binder.input(keys_.position);
    const View& values = binder.input(values_.position);
    const size_t rank = binder.output().rank();
    if (std::min({queries.rank(), keys.rank(), values.rank()}) < 2 || keys.size() == 0) return false;
    const Shape heads = batch_of(binder.output());
    const Attention::Sizes sizes{element_count(heads), rows_of(queries), keys.shape.back(), queries.shape.back(),
                                 values.shape.back()};
    // A mask may broadcast the scores to more queries or keys than the product has.
    if (sizes.queries != rows_of(binder.output()) || sizes.keys != rows_of(values)) return false;
    if (keys_.sharers * values_.sharers > 1 && rank != 4) return false;

    queries = binder.dense_along(queries, queries.rank() - 1);
    // Exports go on to put the heads of each query side by side.
    const View output = binder.allocate_output(0, rank == 4 ? Axes{0, 2, 1, 3} : natural_order(rank));
    std::vector<View> masks = scores_.operands(binder);
    SmallVector<int64_t> row_strides(masks.size());
    std::vector<Strides> mask_strides(masks.size(), Strides(rank));
    for (size_t i = 1; i < masks.size(); ++i) {
      masks[i] = masks[i].broadcast(with_matrix(heads, sizes.queries, sizes.keys));
      if (masks[i].strides.back() != 0) masks[i] = binder.dense_along(masks[i], rank - 1);
      row_strides[i] = masks[i].strides[rank - 2];
      mask_strides[i] = masks[i].strides;
    }
    const auto per_head = [&](const View& view, int64_t sharers) {
      Shape shape = with_matrix(heads, rows_of(view), view.shape.back());
      if (sharers > 1) shape[1] = view.shape[1];
      return HeadMatrices{view.address, view.broadcast(shape).strides, sharers};
    };
    const auto heads_for = [&](Epilogue::Registers registers) {
      return BoundHeads{heads,
                        per_head(queries, 1),
                        per_head(keys, keys_.sharers),
                        per_head(values, values_.sharers),
                        {output.address, output.strides},
                        BoundEpilogue(scores_.program(), masks, row_strides, registers),
                        mask_strides};
    };
    Work work{.kernel = "attention", .reads = masks, .writes = {output}, .flops = sizes.flops()};
    work.reads.insert(work.reads.end(), {queries, keys, values});

    if (sizes.queries == 1 && keys.is_dense_along(keys.rank() - 2) && values.is_dense_along(values.rank() - 1)) {
      const TokenAttention attention(sizes, std::gcd(keys_.sharers, values_.sharers), zeroes_nan_);
      const Address shared = work.writes.emplace_back(binder.allocate_floats(attention.shared_floats())).address;
      work.scratch_bytes = attention.scratch_bytes();
      binder.emit(work,
                  [&simd = simd_, attention, shared, all = heads_for(TokenAttention::kRegisters)](const Frame& frame) {
                    attention.run(cores_of(simd, frame), all.scores.epilogue(), frame.at(shared),
                                  [&](int64_t head) { return all.at(frame, head); });
                  });
      return true;
    }
    const Attention attention(simd_, sizes, zeroes_nan_, binder.threads());
    work.scratch_bytes = attention.scratch_bytes();
    // The separate nodes would hold all the scores at once.
    const size_t scores_bytes = std::max(element_count(batch_of(queries)), element_count(batch_of(keys))) *
                                sizes.queries * sizes.keys * sizeof(float);
    if (work.scratch_bytes * binder.threads() > std::max(workspace_limit_, scores_bytes)) return false;
    binder.emit(work, [&simd = simd_, attention, all = heads_for(Attention::kRegisters)](const Frame& frame) {
      attention.run(cores_of(simd, frame), all.scores.epilogue(), [&](int64_t head) { return all.at(frame, head); });
    });
    return true;
  }

 private:
  const SimdKernels& simd_;
  Expression scores_;
  int queries_;
  Source keys_;
  Source values_;
  size_t workspace_limit_;
  bool zeroes_nan_;
};

}  // namespace

std::unique_ptr<Kernel> lower_attention(const Lowering& lowering) {
  const std::vector<const Node*>& nodes = lowering.group.nodes();
  const auto softmax = std::ranges::find_if(nodes, [](const Node* node) { return node->is("Softmax"); });
  const auto product = std::ranges::find_if(nodes, [](const Node* node) { return node->is("MatMul"); });
  Expression scores(lowering, (*product)->output());
  if (!scores.append(lowering.group, {product + 1, softmax})) return nullptr;
  return std::make_unique<AttentionKernel>(lowering, **product, std::move(scores), softmax[1]->is("IsNaN"));
}

}  // namespace ferrule::cpu
