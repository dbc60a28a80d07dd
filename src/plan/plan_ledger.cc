#include "plan/plan_ledger.h"

namespace ferrule {

PlanLedger::Charge PlanLedger::charge(size_t bytes) {
  bytes_ += bytes;
  return {this, Refund{bytes}};
}

void PlanLedger::add(Holder& holder) {
  const std::scoped_lock lock(mutex_);
  holders_.push_back(&holder);
}

void PlanLedger::remove(Holder& holder) {
  const std::scoped_lock lock(mutex_);
  std::erase(holders_, &holder);
}

void PlanLedger::drop_idle_plans() {
  const std::scoped_lock lock(mutex_);
  for (Holder* holder : holders_) holder->drop_plans_if_idle();
}

}  // namespace ferrule
