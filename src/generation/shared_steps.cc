#include "generation/shared_steps.h"

#include <algorithm>

#include "core/cancellation.h"
#include "core/check.h"
#include "core/device_driver.h"
#include "core/os/process.h"
#include "core/scope_exit.h"

namespace ferrule {
namespace {

// Runs some work without the lock. Returns its failure, if any, but throws if it was cancelled: that is no text's
// fault.
std::exception_ptr failure_of(std::unique_lock<BriefMutex>& lock, FunctionRef<void()> work) {
  lock.unlock();
  const ScopeExit relock([&] { lock.lock(); });
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    return std::current_exception();
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

struct SharedSteps::Request : Sequence, std::enable_shared_from_this<Request> {
  explicit Request(EncoderInputs inputs) : Sequence{}, encoder_inputs(std::move(inputs)) {
    if (encoder_inputs) encoder_words = encoder_inputs->words;
    is_paused = true;
  }

  EncoderInputs encoder_inputs;

  // These are the running step's, while the request is in it.
  std::optional<Text> text;
  std::vector<float> fresh_logits;
  std::exception_ptr fresh_error;

  std::deque<GeneratedToken> unread;
  size_t most_unread = 0;
  std::vector<float> logits;
  std::exception_ptr error;
  bool has_left = false;
  bool is_dropped = false;
};

SharedSteps::SharedSteps(PagedDecoder decoder, std::optional<CrossAttentionEncoder> encoder,
                         const KvCache::Sizes& sizes)
    : decoder_(std::move(decoder)),
      encoder_(std::move(encoder)),
      scheduler_(sizes, decoder_.model().length_thresholds),
      process_(process_id()) {}

std::unique_ptr<SharedSteps::Ticket> SharedSteps::enrol(EncoderInputs encoder_inputs) {
  return enrol(std::make_shared<Request>(std::move(encoder_inputs)), nullptr);
}

std::unique_ptr<SharedSteps::Ticket> SharedSteps::enrol(Text text, EncoderInputs encoder_inputs, size_t most_unread) {
  auto request = std::make_shared<Request>(std::move(encoder_inputs));
  request->tokens.assign(text.tokens().begin(), text.tokens().end());
  request->guesses = text.guesses();
  request->most_unread = most_unread;
  request->has_left = request->is_paused = text.has_ended();
  request->text = std::move(text);
  return enrol(request, nullptr);
}

std::unique_ptr<SharedSteps::Ticket> SharedSteps::enrol(const std::shared_ptr<Request>& request,
                                                        const Request* parent) {
  auto ticket = std::make_unique<Ticket>(shared_from_this(), request);
  const Lock lock(mutex_);
  if (parent) request->tokens = parent->tokens;
  if (!request->has_left) scheduler_.add(*request, parent);
  return ticket;
}

void SharedSteps::leave(Request& request) {
  if (!std::exchange(request.has_left, true)) scheduler_.remove(request);
}

KvCacheUsage SharedSteps::usage() const {
  const Lock lock(mutex_);
  const KvCache& cache = scheduler_.cache();
  return {.in_use = cache.bytes_in_use(),
          .reserved = cache.bytes_held(),
          .limit = cache.sizes().limit,
          .reused_tokens = scheduler_.reused_tokens(),
          .preemptions = scheduler_.preemptions()};
}

SharedSteps::Lock SharedSteps::work_until(const Request& request, FunctionRef<bool()> is_done,
                                          const RunOptions& options) {
  while (true) {
    throw_if_stopped(options);  // It may call the user's code, so the lock is not held.
    Lock lock(mutex_);
    if (std::exchange(process_, process_id()) != process_) {
      // The other threads are gone, and have left these in any state.
      std::ignore = std::exchange(step_ended_, std::make_unique<std::condition_variable_any>()).release();
      decoder_.abandon_context();
      for (const std::shared_ptr<Request>& orphan : std::exchange(in_step_, {})) {
        orphan->error =
            std::make_exception_ptr(Error(ErrorCode::kCancelled, "the process forked during this text's step"));
        leave(*orphan);
      }
    }
    if (is_done()) return lock;
    if (request.error) std::rethrow_exception(request.error);
    if (in_step_.empty()) {
      run_step(lock, options);
    } else if (may_stop(options)) {
      step_ended_->wait_for(lock, std::chrono::milliseconds(1));
    } else {
      step_ended_->wait(lock);
    }
  }
}

void SharedSteps::choose_on_device(std::span<const Scheduler::Piece> pieces, Device device,
                                   std::span<std::span<float>> rows, std::vector<std::vector<float>>& on_host) {
  std::vector<int64_t> tokens(pieces.size(), TokenDraw::kNoToken);
  const size_t bytes = std::span(tokens).size_bytes();
  if (!drawn_tokens_ || drawn_tokens_->size() < bytes) drawn_tokens_.emplace(2 * bytes, device);
  auto* const on_device = static_cast<int64_t*>(drawn_tokens_->data());
  const auto text_of = [&](size_t index) -> std::optional<Text>& {
    return static_cast<Request&>(*pieces[index].sequence).text;
  };
  std::vector<TokenDraw> draws;
  std::vector<size_t> drawers;
  for (size_t i = 0; i < pieces.size(); ++i) {
    // A wrong guess ends the draws of its text, so those are made one by one.
    std::optional<TokenDraw> draw = text_of(i) && pieces[i].wanted_logits == 1 ? text_of(i)->next_draw() : std::nullopt;
    if (!draw) continue;
    draw->logits = rows[i].data();
    draw->token = on_device + draws.size();
    draws.push_back(*draw);
    drawers.push_back(i);
  }
  Queue& queue = *DeviceDriver::of(device).default_queue();
  if (!draws.empty() && queue.draw_tokens(draws, std::ssize(rows[drawers[0]]))) {
    queue.copy(Queue::Direction::kToHost, tokens.data(), on_device, draws.size() * sizeof(int64_t));
    queue.synchronize();
  }
  for (size_t i = 0; i < drawers.size(); ++i) {
    if (tokens[i] == TokenDraw::kNoToken) continue;  // The host says what is wrong.
    text_of(drawers[i])->append({tokens[i]});
    rows[drawers[i]] = {};
  }
  for (std::span<float>& row : rows) {
    const std::span<const float> source = std::exchange(row, on_host.emplace_back(row.size()));
    queue.copy(Queue::Direction::kToHost, row.data(), source.data(), row.size_bytes());
  }
  queue.synchronize();
}

void SharedSteps::choose_tokens(std::span<const Scheduler::Piece> pieces, Tensor& logits) {
  const int64_t vocabulary = logits.dim(-1);
  std::vector<std::span<float>> rows;
  for (auto* next = static_cast<float*>(logits.mutable_data()); const Scheduler::Piece& piece : pieces)
    next += rows.emplace_back(next, piece.wanted_logits * vocabulary).size();
  std::vector<std::vector<float>> on_host;
  if (!logits.device().is_cpu()) choose_on_device(pieces, logits.device(), rows, on_host);
  decoder_.threads().for_each(std::ssize(rows), [&](int64_t index, int /*worker*/) {
    const Scheduler::Piece& piece = pieces[index];
    auto& request = static_cast<Request&>(*piece.sequence);
    if (rows[index].empty()) return;
    try {
      if (!request.text) return request.fresh_logits.assign(rows[index].begin(), rows[index].end());
      const std::span<const int64_t> read = std::span(piece.tokens).last(piece.wanted_logits);
      for (int64_t row = 0;
           row < piece.wanted_logits && !request.text->has_ended() && request.text->tokens().back() == read[row]; ++row)
        request.text->choose_next(rows[index].subspan(row * vocabulary, vocabulary));
    } catch (...) {
      request.fresh_error = std::current_exception();
    }
  });
}

void SharedSteps::hand_over(Request& request) {
  request.error = request.fresh_error;
  if (!request.text) {
    request.logits = std::exchange(request.fresh_logits, {});
    request.is_paused = !request.logits.empty();
    return;
  }
  const std::span<const int64_t> fresh = request.text->tokens().subspan(request.tokens.size());
  request.tokens.insert(request.tokens.end(), fresh.begin(), fresh.end());
  std::ranges::move(request.text->take_released(), std::back_inserter(request.unread));
  request.guesses = request.text->guesses();
  request.is_paused = request.unread.size() >= request.most_unread;
}

void SharedSteps::refuse_too_long(Request& request) {
  request.error = std::make_exception_ptr(
      Error(ErrorCode::kOutOfMemory,
            format_text("a text of {} tokens does not fit the {} bytes of the KV cache; raise kv_cache_limit",
                        request.tokens.size(), scheduler_.cache().sizes().limit)));
  leave(request);
}

void SharedSteps::decode(Lock& lock, std::span<const Scheduler::Piece> pieces, const RunOptions& options) {
  PagedDecoder::Result result;
  const std::exception_ptr failure = failure_of(lock, [&] {
    result = decoder_.run(pieces, options);
    choose_tokens(pieces, result.logits);
  });
  for (size_t i = 0; i < pieces.size(); ++i) {
    auto& request = static_cast<Request&>(*pieces[i].sequence);
    if (!failure) {
      hand_over(request);
      scheduler_.finish(pieces[i], result.first_in_window[i], std::move(result.states[i]));
    } else {
      // Only one that fails alone is at fault.
      request.is_suspect = true;
      if (pieces.size() == 1) request.error = failure;
    }
  }
}

void SharedSteps::encode(Lock& lock, Request& request, const RunOptions& options) {
  KvCache::Tensors results;
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  request.error = failure_of(lock, [&] { results = encoder_->run(request.encoder_inputs->inputs, options); });
  if (!request.error) scheduler_.finish_encoding(request, std::move(results));
}

void SharedSteps::run_step(Lock& lock, const RunOptions& options) {
  const Scheduler::Step step = scheduler_.plan();
  for (Sequence* sequence : step.too_long) refuse_too_long(static_cast<Request&>(*sequence));
  const ScopeExit end_step([&] {
    for (const std::shared_ptr<Request>& request : std::exchange(in_step_, {})) {
      if (request->is_dropped || request->error || (request->text && request->text->has_ended())) leave(*request);
    }
    step_ended_->notify_all();
  });
  const auto take_part = [&](Sequence* sequence) {
    in_step_.push_back(static_cast<Request*>(sequence)->shared_from_this());
  };
  for (const Scheduler::Piece& piece : step.pieces) take_part(piece.sequence);
  if (step.to_encode) take_part(step.to_encode);
  if (!step.pieces.empty()) decode(lock, step.pieces, options);
  if (step.to_encode) encode(lock, static_cast<Request&>(*step.to_encode), options);
}

SharedSteps::Ticket::~Ticket() {
  const Lock lock(steps_->mutex_);
  request_->is_dropped = true;
  if (std::ranges::count(steps_->in_step_, request_) == 0) steps_->leave(*request_);
}

std::optional<GeneratedToken> SharedSteps::Ticket::next(const RunOptions& options) {
  Request& request = *request_;
  const Lock lock = steps_->work_until(
      request, [&] { return !request.unread.empty() || (request.has_left && !request.error); }, options);
  if (request.unread.empty()) return std::nullopt;
  GeneratedToken token = std::move(request.unread.front());
  request.unread.pop_front();
  request.is_paused = request.unread.size() >= request.most_unread;
  return token;
}

std::optional<int64_t> SharedSteps::Ticket::stop_token() const {
  return request_->text ? request_->text->stop_token() : std::nullopt;
}

void SharedSteps::Ticket::ask(std::span<const int64_t> tokens) {
  const Lock lock(steps_->mutex_);
  if (tokens.size() == request_->tokens.size()) return;
  request_->tokens.assign(tokens.begin(), tokens.end());
  request_->logits.clear();
  request_->is_paused = false;
}

std::vector<float> SharedSteps::Ticket::wait(const RunOptions& options) {
  const Lock lock = steps_->work_until(*request_, [&] { return !request_->logits.empty(); }, options);
  return request_->logits;
}

std::unique_ptr<LogitSource> SharedSteps::Ticket::fork() {
  return steps_->enrol(std::make_shared<Request>(request_->encoder_inputs), request_.get());
}

}  // namespace ferrule
