#pragma once

#include <condition_variable>
#include <deque>

#include "core/os/brief_mutex.h"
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

  SharedSteps(PagedModel model, const Options& options, const KvCache::Sizes& sizes);

  /// The text pauses while it has `most_unread` tokens that nobody has taken.
  std::unique_ptr<Ticket> enrol(Text text, size_t most_unread);
  std::unique_ptr<Ticket> enrol() { return enrol(nullptr, nullptr); }

  const Engine& engine() const { return decoder_.engine(); }
  KvCacheUsage usage() const;

 private:
  using Lock = std::unique_lock<BriefMutex>;

  std::unique_ptr<Ticket> enrol(std::shared_ptr<Request> request, const Request* parent);
  /// Returns with the lock held, once `is_done` holds.
  Lock work_until(const Request& request, FunctionRef<bool()> is_done, const RunOptions& options);
  void run_step(Lock& lock, const RunOptions& options);
  void choose_tokens(const Scheduler::Step& step, Tensor& logits) const;
  void hand_over(Request& request);
  void leave(Request& request);

  PagedDecoder decoder_;
  mutable BriefMutex mutex_;
  // The rest is under the mutex.
  Scheduler scheduler_;
  std::unique_ptr<std::condition_variable_any> step_ended_ = std::make_unique<std::condition_variable_any>();
  std::vector<std::shared_ptr<Request>> in_step_;  // Not empty while a step runs.
  int64_t process_;
};

}  // namespace ferrule
