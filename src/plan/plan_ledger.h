#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/os/brief_mutex.h"

namespace ferrule {

/// Knows what the plans of an engine's contexts take, and who holds them. Any thread may use it.
class PlanLedger {
 public:
  class Holder {
   public:
    /// Must not wait for other threads.
    virtual void drop_plans_if_idle() = 0;

   protected:
    ~Holder() = default;
  };

  struct Refund {
    size_t bytes;
    void operator()(PlanLedger* ledger) const { ledger->bytes_ -= bytes; }
  };
  /// Bytes that count for as long as it lives.
  using Charge = std::unique_ptr<PlanLedger, Refund>;

  Charge charge(size_t bytes);
  size_t bytes() const { return bytes_; }

  void add(Holder& holder);
  void remove(Holder& holder);
  void drop_idle_plans();

 private:
  std::atomic<size_t> bytes_{0};
  BriefMutex mutex_;
  std::vector<Holder*> holders_;
};

}  // namespace ferrule
