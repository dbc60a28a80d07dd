#pragma once

#include <condition_variable>
#include <deque>

#include "core/os/brief_mutex.h"
#include "generation/encoder.h"
#include "generation/logit_source.h"
#include "generation/paged_decoder.h"
#include "generation/text.h"

namespace ferrule {

/// Continuous batching. It has no thread of its own: whoever lacks a token while no step is running runs one, for all
/// the texts that are live. That thread also chooses their tokens, so that they are all ready for the next step.
class SharedSteps : public std::enable_shared_from_this<SharedSteps> {
  struct Request;

 public:
  /// A text's place in the steps, which it leaves when this is dropped.
  class Ticket final : public LogitSource {
   public:
    Ticket(std::shared_ptr<SharedSteps> steps, std::shared_ptr<Request> request)
        : steps_(std::move(steps)), request_(std::move(request)) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() override;

    /// For a ticket with a Text. Absent once that has ended, and then `stop_token` is known.
    std::optional<GeneratedToken> next(const RunOptions& options);
    std::optional<int64_t> stop_token() const;

    /// These are for one without.
    void ask(std::span<const int64_t> tokens) override;
    std::vector<float> wait(const RunOptions& options) override;
    std::unique_ptr<LogitSource> fork() override;

   private:
    std::shared_ptr<SharedSteps> steps_;
    std::shared_ptr<Request> request_;
  };

  /// It is null without an encoder.
  using EncoderInputs = std::shared_ptr<const EncoderRequest>;

  SharedSteps(PagedDecoder decoder, std::optional<CrossAttentionEncoder> encoder, const KvCache::Sizes& sizes);

  /// The text pauses while it has `most_unread` tokens that nobody has taken.
  std::unique_ptr<Ticket> enrol(Text text, EncoderInputs encoder_inputs, size_t most_unread);
  std::unique_ptr<Ticket> enrol(EncoderInputs encoder_inputs);

  const Engine& engine() const { return decoder_.engine(); }
  const std::optional<CrossAttentionEncoder>& encoder() const { return encoder_; }
  KvCacheUsage usage() const;

 private:
  using Lock = std::unique_lock<BriefMutex>;

  std::unique_ptr<Ticket> enrol(const std::shared_ptr<Request>& request, const Request* parent);
  /// Returns with the lock held, once `is_done` holds.
  Lock work_until(const Request& request, FunctionRef<bool()> is_done, const RunOptions& options);
  void run_step(Lock& lock, const RunOptions& options);
  void refuse_too_long(Request& request);
  void decode(Lock& lock, std::span<const Scheduler::Piece> pieces, const RunOptions& options);
  void encode(Lock& lock, Request& request, const RunOptions& options);
  void choose_tokens(std::span<const Scheduler::Piece> pieces, Tensor& logits);
  /// Has the GPU that holds the logits choose what it can. `rows` are those of each piece. They end empty if it has,
  /// and otherwise in `on_host`.
  void choose_on_device(std::span<const Scheduler::Piece> pieces, Device device, std::span<std::span<float>> rows,
                        std::vector<std::vector<float>>& on_host);
  void hand_over(Request& request);
  void leave(Request& request);

  PagedDecoder decoder_;
  std::optional<CrossAttentionEncoder> encoder_;
  std::optional<DeviceBuffer> drawn_tokens_;  // It is the running step's.
  mutable BriefMutex mutex_;
  // The rest is under the mutex.
  Scheduler scheduler_;
  std::unique_ptr<std::condition_variable_any> step_ended_ = std::make_unique<std::condition_variable_any>();
  std::vector<std::shared_ptr<Request>> in_step_;  // Not empty while a step runs.
  int64_t process_;
};

}  // namespace ferrule
