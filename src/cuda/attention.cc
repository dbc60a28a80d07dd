// The attention node, and attention that was fused from its parts.
#include "backend/operands.h"
#include "core/convert.h"
#include "cuda/flash_attention.h"
#include "ops/fused/sdpa.h"

namespace ferrule::cuda {
namespace {

using Term = PointwiseProgram::Term;

/// The elementwise steps of the scores, as the kernels take them. Operands are known by their numbers.
class ScoreSteps {
 public:
  /// Absent if they have another form.
  static std::optional<ScoreSteps> of(const PointwiseProgram& program) {
    const std::span<const Term> terms = program.terms();
    ScoreSteps steps;
    for (int scores = 0; scores + 1 < std::ssize(terms);) {
      const Term* const next = program.sole_reader(scores);
      if (next == nullptr || !steps.take(terms, *next, scores)) return std::nullopt;
      scores = static_cast<int>(next - terms.data());
    }
    // The kernels cap as `softcap * tanh(x / softcap)`.
    if (steps.softcap_ && !(*steps.softcap_ > 0)) return std::nullopt;
    return steps;
  }

  void describe(std::span<const View> operands, AttentionOperands& attention) const {
    attention.softcap = softcap_.value_or(0);
    attention.scale = scale_ * softcap_.value_or(1);
    if (condition_ >= 0) attention.condition = operands[condition_];
    attention.hiding = hiding_;
    attention.filler = filler_;
    for (const int addend : addends_) attention.addends.push_back(operands[addend]);
  }

 private:
  bool take(std::span<const Term> terms, const Term& step, int scores) {
    const bool is_unmasked = condition_ < 0 && addends_.empty();
    if (step.opcode == Opcode::kTanh) return is_unmasked && !std::exchange(softcap_, 1.0F);
    if (step.opcode == Opcode::kSelect) {
      const Term& condition = terms[step.arguments[0]];
      hiding_ = step.arguments[2] == scores;
      const Term& filler = terms[step.arguments.at(hiding_ ? 1 : 2)];
      condition_ = condition.operand;
      filler_ = filler.alpha;
      return is_unmasked && step.arguments[0] != scores && condition.kind == Term::Kind::kOperand &&
             filler.kind == Term::Kind::kConstant;
    }
    if (step.arguments[1] < 0) return false;
    const Term& other = terms[step.arguments.at(step.arguments[0] == scores ? 1 : 0)];
    if (step.opcode == Opcode::kAdd && other.kind == Term::Kind::kOperand) {
      addends_.push_back(other.operand);
      return addends_.size() <= StridedKeys().addends.size();
    }
    const bool divides = step.opcode == Opcode::kDiv && step.arguments[0] == scores;
    if (!is_unmasked || other.kind != Term::Kind::kConstant || !(divides || step.opcode == Opcode::kMul)) return false;
    (softcap_ ? *softcap_ : scale_) *= divides ? 1 / other.alpha : other.alpha;
    return true;
  }

  float scale_ = 1;
  std::optional<float> softcap_;  // The factor after the tanh.
  int condition_ = -1;
  bool hiding_ = false;
  float filler_ = 0;
  SmallVector<int> addends_;
};

View with_four_axes(View view) {
  while (view.rank() < 4) {
    view.shape.insert(view.shape.begin(), 1);
    view.strides.insert(view.strides.begin(), 0);
  }
  return view;
}

class FusedAttentionKernel final : public Kernel {
 public:
  FusedAttentionKernel(const Lowering& lowering, const AttentionView& parts, Expression scores, ScoreSteps steps)
      : scores_(std::move(scores)),
        steps_(std::move(steps)),
        tensor_cores_(lowering.precision().tensor_cores),
        queries_(parts.queries),
        keys_(parts.keys.position),
        values_(parts.values.position),
        zeroes_nan_(parts.zeroes_nan) {}

  bool bind(Binder& binder) const override {
    const View& q = binder.input(queries_);
    const View& k = binder.input(keys_);
    const View& v = binder.input(values_);
    const View output = with_four_axes(binder.output());
    if (std::min({q.rank(), k.rank(), v.rank()}) < 2 || output.rank() > 4 || k.size() == 0) return false;
    // A mask may broadcast the scores to more queries or keys than the GEMM has.
    if (rows_of(q) != rows_of(output) || k.shape.back() != rows_of(v)) return false;
    using enum AttentionResult::UndefinedRows;
    AttentionOperands operands{.queries = q.broadcast(with_matrix(batch_of(output), rows_of(q), q.shape.back())),
                               .keys = with_four_axes(k).permuted({0, 1, 3, 2}),
                               .values = with_four_axes(v),
                               .undefined_rows = zeroes_nan_ ? kZero : kNaN};
    steps_.describe(scores_.operands(binder), operands);
    const std::optional<View> result = emit_attention(binder, tensor_cores_, std::move(operands));
    if (result) binder.set_output(0, binder.reshaped(*result, binder.output().shape));
    return result.has_value();
  }

 private:
  Expression scores_;
  ScoreSteps steps_;
  TensorCores tensor_cores_;
  int queries_;
  int keys_;
  int values_;
  bool zeroes_nan_;
};

// The one value of all its elements, if that is known now.
std::optional<int64_t> known_value(const Tensor* tensor) {
  return tensor && tensor->size() == 1 ? std::optional(to_int(*tensor)) : std::nullopt;
}

}  // namespace

std::unique_ptr<Kernel> lower_attention(const Lowering& lowering) {
  const AttentionView parts(lowering.group);
  Expression scores(parts.products);
  if (!scores.append(lowering.group, parts.score_steps)) return nullptr;
  std::optional<ScoreSteps> steps = ScoreSteps::of(scores.program());
  if (!steps) return nullptr;
  return std::make_unique<FusedAttentionKernel>(lowering, parts, std::move(scores), *std::move(steps));
}

std::unique_ptr<Kernel> lower_sdpa(const Lowering& lowering) {
  return make_kernel([attributes = SdpaAttributes::of(lowering.node.attributes),
                      tensor_cores = lowering.precision().tensor_cores](Binder& binder) {
    const auto in = SdpaInputs<View>::from([&](size_t index) { return binder.input(index); });
    if (in.keys.size() == 0) return false;
    AttentionOperands operands{.queries = in.queries,
                               .keys = in.keys,
                               .values = in.values,
                               .scale = attributes.scale_for(in.keys.shape[3]),
                               .softcap = std::max(attributes.softcap, 0.0F),
                               .window = attributes.positions(),
                               .query_offsets = in.query_offsets,
                               .sinks = in.sinks};
    if (known_value(binder.value(SdpaEdges::kKeyCounts)) < in.keys.shape[2]) operands.key_counts = in.key_counts;
    if (in.query_offsets.exists()) operands.known_query_offset = known_value(binder.value(SdpaEdges::kQueryOffsets));
    for (const View& addend : {in.bias, in.mask}) {
      if (addend.exists()) operands.addends.push_back(addend);
    }
    const std::optional<View> result = emit_attention(binder, tensor_cores, std::move(operands));
    if (result) binder.set_output(0, *result);
    return result.has_value();
  });
}

}  // namespace ferrule::cuda
