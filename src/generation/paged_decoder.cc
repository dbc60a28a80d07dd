#include "generation/paged_decoder.h"

#include <algorithm>
#include <deque>

#include "compiler/engine_internals.h"
#include "core/convert.h"
#include "core/strided.h"
#include "ops/fused/paged_attention.h"
#include "ops/interpreter.h"

namespace ferrule {
namespace {

// No score makes up for this penalty.
constexpr float kHidingPenalty = -1e30F;

// Nearly every mask only says where each query's keys begin.
struct ReadMask {
  ReadMask(const Tensor& given, int64_t past, int64_t count) : first_keys(count) {
    const Shape shape{1, given.rank() >= 3 ? given.dim(-3) : 1, count, past + count};
    addends = given;
    Strides strides = broadcast_strides(given.shape(), shape);
    if (strides[3] == 0 && shape[3] > 1) {
      addends = Tensor::empty(DataType::kFloat32, shape);
      copy_strided(shape, sizeof(float), given.data(), strides, addends.mutable_data(), addends.strides());
      strides = broadcast_strides(shape, shape);
    }
    bool adds_something = shape[1] > 1;
    for (int64_t query = 0; query < count && shape[1] == 1; ++query) {
      const std::span<const float> row = addends.values<float>().subspan(query * strides[2], past + query + 1);
      const auto first =
          std::find_if(row.begin(), row.end() - 1, [](float addend) { return !(addend < kHidingPenalty); });
      first_keys[query] = first - row.begin();
      adds_something = adds_something || std::any_of(first, row.end(), [](float addend) { return addend != 0; });
    }
    mask = {first_keys, adds_something ? addends.values<float>().data() : nullptr, strides[1], strides[2]};
  }

  Tensor addends;
  std::vector<int64_t> first_keys;
  PagedMask mask;
};

Tensor joined(std::span<const std::vector<Value>> prologues, size_t output, int64_t axis, int64_t tokens) {
  const Tensor& first = prologues[0][output].tensor();
  if (prologues.size() == 1) return first;
  Shape shape = first.shape();
  shape[axis] = tokens;
  Tensor whole = Tensor::empty(first.type(), shape);
  auto* next = static_cast<std::byte*>(whole.mutable_data());
  for (const std::vector<Value>& prologue : prologues) {
    const Tensor& part = prologue[output].tensor();
    copy_strided(part.shape(), element_size(part.type()), part.data(), part.strides(), next, whole.strides());
    next += part.dim(axis) * whole.strides()[axis] * element_size(part.type());
  }
  return whole;
}

}  // namespace

PagedDecoder::PagedDecoder(PagedModel model, const Options& options)
    : model_(std::move(model)),
      engine_(EngineInternals::compile(std::move(model_.layers), options)),
      context_(std::make_unique<ExecutionContext>(engine_.create_context())) {
  const std::span<Edge* const> masks = std::span(model_.prologue.outputs()).subspan(model_.token_axes.size());
  for (const Edge* mask : masks) first_twins_.push_back(std::ranges::find(masks, mask) - masks.begin());
}

const Threads& PagedDecoder::threads() const { return EngineInternals::model_of(engine_)->threads; }

void PagedDecoder::abandon_context() {
  std::ignore = context_.release();
  context_ = std::make_unique<ExecutionContext>(engine_.create_context());
}

PagedDecoder::Result PagedDecoder::run(std::span<const Scheduler::Piece> pieces, const RunOptions& options) {
  std::vector<std::vector<Value>> prologues;
  std::deque<ReadMask> read_masks;
  std::vector<std::vector<PagedMask>> masks(pieces.size());
  std::vector<PagedSequence> sequences;
  std::vector<int64_t> tokens;
  std::vector<int64_t> rows;
  Result result;
  Interpreter interpreter;
  interpreter.limits = model_.prologue.limits;
  for (const Scheduler::Piece& piece : pieces) {
    const int64_t count = std::ssize(piece.tokens);
    const std::vector<Value>& values =
        prologues.emplace_back(interpreter.run(model_.prologue, model_.prologue_inputs(piece.past, count)));
    std::vector<PagedMask>& own = masks[sequences.size()];
    for (const size_t twin : first_twins_) {
      own.push_back(
          twin < own.size()
              ? own[twin]
              : read_masks.emplace_back(values[model_.token_axes.size() + twin].tensor(), piece.past, count).mask);
    }
    sequences.push_back({piece.past, count, piece.pages, own});
    tokens.insert(tokens.end(), piece.tokens.begin(), piece.tokens.end());
    for (int64_t back = piece.wanted_logits; back > 0; --back) rows.push_back(std::ssize(tokens) - back);

    const int64_t last_certain = count - std::max<int64_t>(piece.wanted_logits, 1);
    int64_t& needed = result.first_needed.emplace_back(piece.past + last_certain);
    for (const auto [mask, window] : model_.attentions) {
      const int64_t by_mask = mask < 0 ? 0 : own[mask].first_keys[last_certain];
      needed = std::min(needed, window < 0 ? by_mask : std::max(by_mask, piece.past + last_certain + 1 - window));
    }
  }

  if (rows.empty()) rows.push_back(0);  // A plan whose results are empty would not fill the cache.
  PagedBatch batch = sequences;
  const std::vector<ValueSpec>& specs = engine_.inputs();
  const auto set = [&](size_t input, const Tensor& value) { context_->set_input(specs[input].name, value); };
  set(PagedModel::kTokens, converted(Tensor::of({1, std::ssize(tokens)}, tokens), specs[PagedModel::kTokens].type));
  set(PagedModel::kBatch, Tensor::borrow(DataType::kUInt8, {sizeof(PagedBatch)}, &batch));
  set(PagedModel::kLogitRows, Tensor::of({std::ssize(rows)}, rows));
  for (size_t i = 0; i < model_.token_axes.size(); ++i)
    set(PagedModel::kFirstFromPrologue + i, joined(prologues, i, model_.token_axes[i], std::ssize(tokens)));
  context_->run(options);
  result.logits = context_->output("logits").tensor();
  return result;
}

}  // namespace ferrule
