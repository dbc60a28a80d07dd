#include "generation/paged_decoder.h"

#include <algorithm>
#include <deque>
#include <map>

#include "compiler/engine_internals.h"
#include "core/convert.h"
#include "core/strided.h"
#include "core/tensor_internals.h"
#include "cpu/attention/kv_page.h"
#include "ops/fused/paged_attention.h"
#include "ops/interpreter.h"
#include "session/session_internals.h"

namespace ferrule {
namespace {

// No score makes up for this penalty, which the lowest float16 passes.
constexpr float kHidingPenalty = -6e4F;
// A window that only a mask knows of is looked for at this length, with a bound on what the prologue may spend.
constexpr int64_t kLengthBeyondWindows = 16384;
constexpr size_t kMostBytesOfATrial = size_t{16} << 20;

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
    mask = {first_keys, adds_something ? addends.values<float>() : std::span<const float>(), strides[1], strides[2]};
  }

  Tensor addends;
  std::vector<int64_t> first_keys;
  PagedMask mask;
};

Tensor joined(std::span<const std::span<const Value>> prologues, size_t output, int64_t axis, int64_t tokens) {
  const Tensor& first = prologues[0][output].tensor();
  if (prologues.size() == 1) return first;
  Shape shape = first.shape();
  shape[axis] = tokens;
  Tensor whole = Tensor::empty(first.type(), shape);
  auto* next = static_cast<std::byte*>(whole.mutable_data());
  for (const std::span<const Value> prologue : prologues) {
    const Tensor& part = prologue[output].tensor();
    copy_strided(part.shape(), element_size(part.type()), part.data(), part.strides(), next, whole.strides());
    next += part.dim(axis) * whole.strides()[axis] * element_size(part.type());
  }
  return whole;
}

// The pages must be where all attention runs.
Device device_of_attention(const Engine& engine) {
  std::optional<Device> device;
  for (const Node& node : EngineInternals::model_of(engine)->graph->graph().nodes()) {
    if (!is_paged_attention(node)) continue;
    check(device.value_or(node.device) == node.device, "{} is placed on '{}', but the KV cache is on '{}'",
          describe(node), node.device.name(), device.value_or(node.device).name());
    device = node.device;
  }
  return device.value_or(Device());
}

int64_t page_bytes_of(const PagedModel::Layer& layer, Device device) {
  const auto [depth, value_depth, type] = layer.page;
  return layer.kv_heads *
         (device.is_cpu() ? cpu::KvPageLayout(cpu::simd_kernels(selected_isa()), depth, value_depth, type).byte_size()
                          : layer.page.byte_size());
}

}  // namespace

/// What the prologue makes for one sequence, and the masks among that.
class PagedDecoder::SequenceInputs {
 public:
  SequenceInputs(const PagedModel& model, const Scheduler::Piece& piece, const Limits& limits)
      : past_(piece.past), count_(std::ssize(piece.tokens)) {
    Interpreter interpreter;
    interpreter.limits = limits;
    results_ = interpreter.run(model.prologue, model.prologue_inputs(past_, count_, piece.encoded, piece.state));
    values_ = std::span(results_).subspan(model.token_axes.size());
    for (const PagedModel::Layer& layer : model.attentions) {
      PagedLayer& own = layers_.emplace_back();
      if (layer.mask == PagedModel::Layer::kNone) continue;
      // Layers mostly share a mask.
      const Tensor& given = values_[layer.mask].tensor();
      own.mask =
          &masks_.try_emplace(model.prologue.outputs()[model.token_axes.size() + layer.mask], given, past_, count_)
               .first->second.mask;
    }
  }

  std::span<const Value> results() const { return results_; }
  std::span<PagedLayer> layers() { return layers_; }
  PagedSequence sequence(std::span<Tensor> next_state) const { return {past_, count_, layers_, values_, next_state}; }

 private:
  int64_t past_;
  int64_t count_;
  std::vector<Value> results_;
  std::span<const Value> values_;
  std::map<const Edge*, ReadMask> masks_;
  std::vector<PagedLayer> layers_;
};

PagedDecoder::PagedDecoder(PagedModel model, const Options& options, std::optional<int64_t> max_length)
    : model_(std::move(model)),
      engine_(EngineInternals::compile(std::move(model_.layers), options)),
      context_(std::make_unique<ExecutionContext>(engine_.create_context())),
      sizes_{.page_tokens = kPageTokens, .page_bytes = 0, .device = device_of_attention(engine_)},
      tables_(sizes_.device) {
  for (const bool has_window : find_windows(max_length)) {
    size_t& bytes = has_window ? sizes_.window_page_bytes : sizes_.page_bytes;
    const size_t offset =
        std::exchange(bytes, bytes + page_bytes_of(model_.attentions[placements_.size()], sizes_.device));
    placements_.push_back({has_window, static_cast<int64_t>(offset)});
  }
  // With no attention, a page still takes the memory of its tokens.
  if (placements_.empty()) sizes_.page_bytes = kPageTokens * sizeof(int64_t);
  for (const Tensor& state : model_.initial_state) sizes_.state_bytes += state.byte_size();
}

std::vector<bool> PagedDecoder::find_windows(std::optional<int64_t> max_length) const {
  std::vector<bool> has_window;
  has_window.reserve(model_.attentions.size());
  for (const PagedModel::Layer& layer : model_.attentions)
    has_window.push_back(layer.window != PagedModel::Layer::kNone && layer.window < max_length.value_or(INT64_MAX));
  if (model_.projections) return has_window;
  const int64_t past = std::min(max_length.value_or(INT64_MAX), kLengthBeyondWindows) - 1;
  Limits limits = model_.prologue.limits;
  limits.tensor_bytes = std::min(limits.tensor_bytes, kMostBytesOfATrial);
  try {
    SequenceInputs inputs(model_, {nullptr, past, {0}}, limits);
    for (size_t i = 0; const PagedLayer& layer : inputs.layers()) {
      has_window[i] = has_window[i] || (layer.mask && layer.mask->first_keys[0] > 0);
      ++i;
    }
  } catch (const Error& error) {
    // The model does not get that far, so its layers keep all their pages.
    if (error.code() == ErrorCode::kCancelled) throw;
  }
  return has_window;
}

const Threads& PagedDecoder::threads() const { return EngineInternals::model_of(engine_)->threads; }

void PagedDecoder::abandon_context() {
  std::ignore = context_.release();
  context_ = std::make_unique<ExecutionContext>(engine_.create_context());
}

void PagedDecoder::bind_logits(int64_t rows) {
  if (logits_.type() == DataType::kUndefined) return SessionInternals::deliver_on(*context_, "logits", sizes_.device);
  const Shape shape{1, rows, logits_.dim(2)};
  if (rows > logits_.dim(1)) logits_ = Tensor::empty(DataType::kFloat32, shape, logits_.device());
  context_->bind_output("logits", TensorInternals::view(logits_, shape, row_major_strides(shape), 0));
}

PagedDecoder::Result PagedDecoder::run(std::span<const Scheduler::Piece> pieces, const RunOptions& options) {
  std::deque<SequenceInputs> inputs;
  std::vector<std::span<const Value>> prologues;
  std::vector<PagedSequence> sequences;
  std::vector<int64_t> tokens;
  std::vector<int64_t> rows;
  Result result;
  result.states.resize(pieces.size(), KvCache::Tensors(model_.initial_state.size()));
  for (const Scheduler::Piece& piece : pieces) {
    SequenceInputs& own = inputs.emplace_back(model_, piece, model_.prologue.limits);
    prologues.push_back(own.results());
    const PagedSequence& sequence = sequences.emplace_back(own.sequence(result.states[sequences.size()]));
    tokens.insert(tokens.end(), piece.tokens.begin(), piece.tokens.end());
    for (int64_t back = piece.wanted_logits; back > 0; --back) rows.push_back(std::ssize(tokens) - back);

    const int64_t last_certain = sequence.count - std::max<int64_t>(piece.wanted_logits, 1);
    int64_t& first = result.first_in_window.emplace_back(piece.past + last_certain);
    for (int64_t i = 0; i < std::ssize(placements_); ++i) {
      const auto [has_window, offset] = placements_[i];
      own.layers()[i].pages = has_window ? piece.window_pages : piece.pages;
      own.layers()[i].offset = offset;
      if (has_window) first = std::min(first, first_seen_key(sequence, i, model_.attentions[i].window, last_certain));
    }
  }

  if (rows.empty()) rows.push_back(0);  // A plan whose results are empty would not fill the cache.
  PagedStep step{sequences, sizes_.device.is_cpu() ? PagedTable() : tables_.upload(sequences)};
  const std::vector<ValueSpec>& specs = engine_.inputs();
  const auto set = [&](size_t input, const Tensor& value) { context_->set_input(specs[input].name, value); };
  set(PagedModel::kTokens, converted(Tensor::of({1, std::ssize(tokens)}, tokens), specs[PagedModel::kTokens].type));
  set(PagedModel::kBatch, Tensor::borrow(DataType::kUInt8, {sizeof(PagedStep)}, &step));
  set(PagedModel::kLogitRows, Tensor::of({std::ssize(rows)}, rows));
  for (size_t i = 0; i < model_.token_axes.size(); ++i)
    set(PagedModel::kFirstFromPrologue + i, joined(prologues, i, model_.token_axes[i], std::ssize(tokens)));
  bind_logits(std::ssize(rows));
  context_->run(options);
  result.logits = context_->output("logits").tensor();
  if (!result.logits.device().is_cpu() && logits_.type() == DataType::kUndefined) logits_ = result.logits;
  return result;
}

}  // namespace ferrule
