// The attention node, and attention that was fused from its parts. Both run on the same two kernels.
#include <algorithm>
#include <numeric>

#include "backend/operands.h"
#include "cpu/attention/decode_attention.h"
#include "cpu/attention/flash_attention.h"
#include "cpu/elementwise/lower_expression.h"
#include "ops/fused/sdpa.h"

namespace ferrule::cpu {
namespace {

// Matrices in the last two axes of a view.
struct SharedMatrices {
  View view;
  int64_t sharers = 1;  // Neighbouring heads that read the same matrix.
};

// One attention, with the shapes of a plan.
struct AttentionCall {
  View queries;
  SharedMatrices keys;  // [..., depth, keys]
  SharedMatrices values;
  PointwiseProgram scores;
  std::vector<View> score_operands;
  UndefinedRows undefined_rows;
  SdpaAttributes attributes{};  // Only what they say of positions is read.
  View key_counts{};
  View query_offsets{};
  View sinks{};
  size_t most_scratch_bytes = SIZE_MAX;  // Over all threads.
};

// Matrices whose other axes are broadcast to the heads.
struct HeadMatrices {
  HeadMatrices(const SharedMatrices& matrices, const Shape& heads)
      : address(matrices.view.address), sharers(matrices.sharers) {
    Shape shape = with_matrix(heads, rows_of(matrices.view), matrices.view.shape.back());
    if (sharers > 1) shape[1] = matrices.view.shape[1];
    strides = matrices.view.broadcast(shape).strides;
  }

  MatrixOperand of(const Frame& frame, const Shape& heads, int64_t head) const {
    const int64_t place = sharers > 1 ? head % heads.back() : 0;
    return {frame.at(address) + offset_at(head - place + place / sharers, heads, strides), strides[heads.size()],
            strides.back()};
  }

  Address address;
  int64_t sharers;
  Strides strides;
};

// A vector that may be omitted, or have one element for all.
template <class T>
class OptionalVector {
 public:
  OptionalVector(const View& view, T fallback)
      : exists_(view.exists()),
        address_(view.address),
        step_(exists_ && view.size() > 1 ? view.strides[0] : 0),
        fallback_(fallback) {}

  T at(const Frame& frame, int64_t index) const { return exists_ ? frame.at<T>(address_)[index * step_] : fallback_; }

 private:
  bool exists_;
  Address address_;
  int64_t step_;
  T fallback_;
};

// Where the operands of each head lie.
class BoundHeads {
 public:
  BoundHeads(const AttentionCall& call, const AttentionSizes& sizes, const View& output, RegisterEpilogue registers)
      : shape_(batch_of(output)),
        sizes_(sizes),
        attributes_(call.attributes),
        queries_({call.queries}, shape_),
        keys_(call.keys, shape_),
        values_(call.values, shape_),
        output_({output}, shape_),
        key_counts_(call.key_counts, sizes.keys),
        query_offsets_(call.query_offsets, 0),
        sinks_(call.sinks, -kInfinity),
        operand_strides_(call.score_operands.size(), Strides(output.rank())) {
    SmallVector<int64_t> row_strides(operand_strides_.size());
    for (size_t i = 1; i < operand_strides_.size(); ++i) {
      operand_strides_[i] = call.score_operands[i].strides;
      row_strides[i] = operand_strides_[i][shape_.size()];
    }
    scores_ = BoundEpilogue(call.scores, call.score_operands, row_strides, registers);
  }

  const Epilogue& epilogue() const { return scores_.epilogue(); }

  AttentionHead at(const Frame& frame, int64_t head) const {
    const int64_t heads_per_entry = shape_.empty() ? 1 : shape_.back();
    const int64_t entry = head / heads_per_entry;
    AttentionHead result{
        .queries = queries_.of(frame, shape_, head).rows(),
        .keys = keys_.of(frame, shape_, head),
        .values = values_.of(frame, shape_, head),
        .output = {frame.at(output_.address) + offset_at(head, shape_, output_.strides),
                   output_.strides[shape_.size()]},
        .scores = scores_.operands(frame),
        .visible = attributes_.positions().visible_keys(sizes_.queries, sizes_.keys, key_counts_.at(frame, entry),
                                                        query_offsets_.at(frame, entry)),
        .sink = sinks_.at(frame, head % heads_per_entry)};
    for (size_t i = 0; i < result.scores.size(); ++i)
      result.scores[i] = result.scores[i].advanced(offset_at(head, shape_, operand_strides_[i]));
    return result;
  }

 private:
  Shape shape_;
  AttentionSizes sizes_;
  SdpaAttributes attributes_;
  HeadMatrices queries_;
  HeadMatrices keys_;
  HeadMatrices values_;
  HeadMatrices output_;
  OptionalVector<int64_t> key_counts_;
  OptionalVector<int64_t> query_offsets_;
  OptionalVector<float> sinks_;
  std::vector<Strides> operand_strides_;
  BoundEpilogue scores_;
};

// Returns false if it would need more scratch memory than the call allows.
bool emit_attention(Binder& binder, const SimdKernels& simd, Accuracy accuracy, AttentionCall call) {
  const size_t rank = binder.output().rank();
  const Shape heads = batch_of(binder.output());
  const View& keys = call.keys.view;
  const View& values = call.values.view;
  const AttentionSizes sizes{element_count(heads), rows_of(call.queries), keys.shape.back(), call.queries.shape.back(),
                             values.shape.back()};
  call.queries = binder.dense_along(call.queries, call.queries.rank() - 1);
  // Exports go on to put the heads of each query side by side.
  const View output = binder.allocate_output(0, rank == 4 ? Axes{0, 2, 1, 3} : natural_order(rank));
  for (View& operand : std::span(call.score_operands).subspan(1)) {
    operand = operand.broadcast(with_matrix(heads, sizes.queries, sizes.keys));
    if (operand.strides.back() != 0) operand = binder.dense_along(operand, rank - 1);
  }
  Work work{.kernel = "attention", .reads = call.score_operands, .writes = {output}, .flops = sizes.flops()};
  work.reads.insert(work.reads.end(), {call.queries, keys, values, call.key_counts, call.query_offsets, call.sinks});

  if (sizes.queries == 1 && keys.is_dense_along(keys.rank() - 2) && values.is_dense_along(values.rank() - 1)) {
    const DecodeAttention attention(sizes, std::gcd(call.keys.sharers, call.values.sharers), call.undefined_rows);
    const Address shared = work.writes.emplace_back(binder.allocate_floats(attention.shared_floats())).address;
    work.scratch_bytes = attention.scratch_bytes();
    binder.emit(work, [&simd, attention, shared,
                       all = BoundHeads(call, sizes, output, DecodeAttention::kRegisters)](const Frame& frame) {
      attention.run(cores_of(simd, frame), all.epilogue(), frame.at(shared),
                    [&](int64_t head) { return all.at(frame, head); });
    });
    return true;
  }
  const FlashAttention attention(simd, sizes, call.undefined_rows, call.attributes.positions().depends_on_position(),
                                 accuracy, binder.threads());
  work.scratch_bytes = attention.scratch_bytes();
  if (work.scratch_bytes * binder.threads() > call.most_scratch_bytes) return false;
  // On average, causality hides half of the queries' own keys.
  if (call.attributes.is_causal)
    work.flops *= 1 - static_cast<double>(std::min(sizes.queries, sizes.keys)) / static_cast<double>(2 * sizes.keys);
  binder.emit(
      work, [&simd, attention, all = BoundHeads(call, sizes, output, FlashAttention::kRegisters)](const Frame& frame) {
        attention.run(cores_of(simd, frame), all.epilogue(), [&](int64_t head) { return all.at(frame, head); });
      });
  return true;
}

PointwiseProgram score_program(const SdpaAttributes& attributes, int64_t depth, int addends) {
  PointwiseProgram program;
  int scores = program.operand(0);
  const auto multiply = [&](float factor) { scores = program.apply(Opcode::kMul, {scores, program.constant(factor)}); };
  if (attributes.softcap > 0) {
    multiply(attributes.scale_for(depth) / attributes.softcap);
    scores = program.apply(Opcode::kTanh, {scores});
    multiply(attributes.softcap);
  } else {
    multiply(attributes.scale_for(depth));
  }
  for (int i = 1; i <= addends; ++i) scores = program.apply(Opcode::kAdd, {scores, program.operand(i)});
  return program;
}

class FusedAttentionKernel final : public Kernel {
 public:
  FusedAttentionKernel(const Lowering& lowering, const AttentionView& parts, CpuExpression scores)
      : simd_(lowering.simd),
        accuracy_(lowering.accuracy),
        scores_(std::move(scores)),
        queries_(parts.queries),
        keys_(parts.keys),
        values_(parts.values),
        workspace_limit_(lowering.options.workspace_limit),
        undefined_rows_(parts.zeroes_nan ? UndefinedRows::kZeroWeights : UndefinedRows::kNaN) {}

  bool bind(Binder& binder) const override {
    AttentionCall call{binder.input(queries_),
                       {binder.input(keys_.position), keys_.sharers},
                       {binder.input(values_.position), values_.sharers},
                       scores_.program(),
                       scores_.operands(binder),
                       undefined_rows_};
    const View& keys = call.keys.view;
    const View& values = call.values.view;
    if (std::min({call.queries.rank(), keys.rank(), values.rank()}) < 2 || keys.size() == 0) return false;
    // A mask may broadcast the scores to more queries or keys than the GEMM has.
    if (rows_of(call.queries) != rows_of(binder.output()) || keys.shape.back() != rows_of(values)) return false;
    if (call.keys.sharers * call.values.sharers > 1 && binder.output().rank() != 4) return false;
    // The separate nodes would hold all the scores at once.
    const size_t scores_bytes = std::max(element_count(batch_of(call.queries)), element_count(batch_of(keys))) *
                                rows_of(call.queries) * keys.shape.back() * sizeof(float);
    call.most_scratch_bytes = std::max(workspace_limit_, scores_bytes);
    return emit_attention(binder, simd_, accuracy_, std::move(call));
  }

 private:
  const SimdKernels& simd_;
  Accuracy accuracy_;
  CpuExpression scores_;
  int queries_;
  AttentionView::Operand keys_;
  AttentionView::Operand values_;
  size_t workspace_limit_;
  UndefinedRows undefined_rows_;
};

}  // namespace

std::unique_ptr<Kernel> lower_sdpa(const Lowering& lowering) {
  const SdpaAttributes attributes = SdpaAttributes::of(lowering.group.first().attributes);
  return make_kernel([&simd = lowering.simd, accuracy = lowering.accuracy, attributes](Binder& binder) {
    const auto in = SdpaInputs<View>::from([&](size_t index) { return binder.input(index); });
    if (in.keys.size() == 0) return false;
    const int64_t heads = in.queries.shape[1];
    std::vector<View> score_operands(1);
    for (const View& addend : {in.bias, in.mask}) {
      if (addend.exists()) score_operands.push_back(addend);
    }
    return emit_attention(
        binder, simd, accuracy,
        {.queries = in.queries,
         .keys = {binder.dense_along(in.keys, 3).permuted({0, 1, 3, 2}), heads / in.keys.shape[1]},
         .values = {binder.dense_along(in.values, 3), heads / in.values.shape[1]},
         .scores = score_program(attributes, in.keys.shape[3], static_cast<int>(score_operands.size()) - 1),
         .score_operands = std::move(score_operands),
         .undefined_rows = UndefinedRows::kZeroIfMasked,
         .attributes = attributes,
         .key_counts = in.key_counts,
         .query_offsets = in.query_offsets,
         .sinks = in.sinks});
  });
}

std::unique_ptr<Kernel> lower_attention(const Lowering& lowering) {
  const AttentionView parts(lowering.group);
  CpuExpression scores(lowering, parts.products);
  if (!scores.append(lowering.group, parts.score_steps)) return nullptr;
  return std::make_unique<FusedAttentionKernel>(lowering, parts, std::move(scores));
}

}  // namespace ferrule::cpu
