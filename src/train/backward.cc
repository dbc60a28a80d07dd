// The pass back through the history, from the newest record to the oldest.
#include "train/backward.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "core/scope_exit.h"
#include "train/dispatch.h"
#include "train/step_trace.h"

namespace ferrule {
namespace train {
namespace {

Tensor through_hooks(Tensor gradient, const Hooks& hooks) {
  for (const auto& hook : Hooks(hooks)) {  // A hook may add or remove others, or itself.
    const Tensor replacement = *hook ? std::function(*hook)(gradient) : Tensor();
    if (!is_defined(replacement)) continue;
    check(replacement.type() == gradient.type() && replacement.shape() == gradient.shape(),
          "a hook has returned {}{} for a gradient that is {}{}", replacement.type(), replacement.shape(),
          gradient.type(), gradient.shape());
    gradient = replacement.to(gradient.device());
  }
  return gradient;
}

Tensor seed_for(const Tensor& output, const Tensor& given) {
  check(output.requires_grad(), "the tensor has no history: nothing that it was computed from requires gradients");
  if (!is_defined(given)) {
    check(output.size() == 1, "a tensor of shape {} needs a gradient to start from; or take its sum()", output.shape());
    return ones(output.shape(), {output.type(), output.device()});
  }
  check(given.shape() == output.shape(), "the gradient has the shape {}, but its tensor has {}", given.shape(),
        output.shape());
  return cast(given, output.type());
}

void add_to(Tensor& sum, Tensor addend) { sum = is_defined(sum) ? sum + addend : std::move(addend); }

class Pass {
 public:
  /// With `targets`, it does only what their gradients need.
  Pass(const Tensors& outputs, const GradOptions& options, const Tensors* targets) : has_targets_(targets != nullptr) {
    check(options.grad_outputs.empty() || options.grad_outputs.size() == outputs.size(),
          "there are {} outputs, but {} gradients for them", outputs.size(), options.grad_outputs.size());
    if (targets) find_needed(outputs, *targets);
    for (size_t i = 0; i < outputs.size(); ++i)
      pass_on(outputs[i], seed_for(outputs[i], options.grad_outputs.empty() ? Tensor() : options.grad_outputs[i]));
    while (!pending_.empty()) {
      Pending next = std::move(pending_.extract(std::prev(pending_.end())).mapped());
      go_through(next, options.retain_graph || options.create_graph);
    }
    for (Leaf& leaf : leaves_) leaf.gradient = through_hooks(std::move(leaf.gradient), slot_of(leaf.tensor)->hooks);
  }

  struct Leaf {
    Tensor tensor;
    Tensor gradient{};
  };

  std::vector<Leaf>& leaves() { return leaves_; }

  Tensor gradient_of(const Tensor& target) const {
    const AutogradSlot* const slot = slot_of(target);
    if (!slot->producer) return leaf_positions_.contains(slot) ? leaves_[leaf_positions_.at(slot)].gradient : Tensor();
    const Tensors& found = inner_targets_.at(slot->producer.get());
    return slot->position < found.size() ? found[slot->position] : Tensor();
  }

 private:
  struct Pending {
    std::shared_ptr<Record> record;
    Tensors gradients;
  };

  void find_needed(const Tensors& outputs, const Tensors& targets) {
    for (const Tensor& target : targets) {
      check(target.requires_grad(), "a gradient is asked for a tensor that does not require one");
      const AutogradSlot* const slot = slot_of(target);
      slot->producer ? void(inner_targets_[slot->producer.get()]) : void(leaf_targets_.insert(slot));
    }
    std::map<uint64_t, const Record*> reached;
    const auto reach = [&](const Tensor& tensor) {
      const Record* const producer = slot_of(tensor) ? slot_of(tensor)->producer.get() : nullptr;
      if (producer) reached.emplace(producer->serial, producer);
    };
    std::ranges::for_each(outputs, reach);
    // Whatever is added is older, and so is still to be visited.
    for (auto entry = reached.end(); entry != reached.begin();) std::ranges::for_each((--entry)->second->inputs, reach);
    for (const auto& [serial, record] : reached) {
      const bool is_freed = record->outputs.empty() && !inner_targets_.contains(record);
      if (is_freed || std::ranges::any_of(record->inputs, [&](const Tensor& input) { return wants(input); }))
        needed_.insert(record);
    }
  }

  bool wants(const Tensor& tensor) const {
    if (!tensor.requires_grad() || !has_targets_) return tensor.requires_grad();
    const Record* const producer = slot_of(tensor)->producer.get();
    return producer ? needed_.contains(producer) || inner_targets_.contains(producer)
                    : leaf_targets_.contains(slot_of(tensor));
  }

  void pass_on(const Tensor& tensor, Tensor gradient) {
    if (!is_defined(gradient) || !wants(tensor)) return;
    gradient = gradient.to(tensor.device());  // A single number may take part in an operation on another device.
    const AutogradSlot& slot = *slot_of(tensor);
    if (!slot.producer) {
      const auto [entry, is_new] = leaf_positions_.try_emplace(&slot, leaves_.size());
      if (is_new) leaves_.push_back({tensor});
      return add_to(leaves_[entry->second].gradient, std::move(gradient));
    }
    Pending& pending = pending_[slot.producer->serial];
    pending.record = slot.producer;
    pending.gradients.resize(std::max({pending.gradients.size(), slot.producer->outputs.size(), slot.position + 1}));
    add_to(pending.gradients[slot.position], std::move(gradient));
  }

  void go_through(Pending& next, bool keeps_history) {
    Record& record = *next.record;
    for (size_t i = 0; i < std::min(record.hooks.size(), next.gradients.size()); ++i) {
      if (is_defined(next.gradients[i])) next.gradients[i] = through_hooks(next.gradients[i], record.hooks[i]);
    }
    if (const auto target = inner_targets_.find(&record); target != inner_targets_.end())
      target->second = next.gradients;
    if (has_targets_ && !needed_.contains(&record)) return;
    SmallVector<bool> wanted;
    for (const Tensor& input : record.inputs) wanted.push_back(wants(input));
    Tensors results = differentiate(next.record, next.gradients, wanted);
    for (size_t i = 0; i < results.size(); ++i) pass_on(record.inputs[i], std::move(results[i]));
    if (keeps_history) return;
    record.inputs.clear();
    record.outputs.clear();
  }

  bool has_targets_;
  std::set<const AutogradSlot*> leaf_targets_;
  std::map<const Record*, Tensors> inner_targets_;
  std::set<const Record*> needed_;
  std::map<uint64_t, Pending> pending_;  // By serial.
  std::vector<Leaf> leaves_;
  std::unordered_map<const AutogradSlot*, size_t> leaf_positions_;
};

/// Memory that has an owner, as ranges that do not overlap.
class Claims {
 public:
  /// Takes the memory of a tensor, unless that has gaps or some of it has been taken.
  bool take(const Tensor& tensor) {
    if (!tensor.is_contiguous() || tensor.size() == 0) return false;
    const auto begin = reinterpret_cast<uintptr_t>(tensor.data());
    const auto after = ends_.lower_bound(begin + tensor.byte_size());
    if (after != ends_.begin() && std::prev(after)->second > begin) return false;
    ends_.emplace(begin, begin + tensor.byte_size());
    return true;
  }

 private:
  std::map<uintptr_t, uintptr_t> ends_;  // By where they begin.
};

auto recording_if(bool on) {
  return ScopeExit([was = set_grad_enabled(on)] { set_grad_enabled(was); });
}

}  // namespace

void accumulate_gradients(const Tensors& outputs, GradOptions options) {
  const auto restore = recording_if(options.create_graph);
  // A gradient that was only passed on, whole or in part, must share no memory with the caller's or another leaf's.
  for (Tensor& given : options.grad_outputs) given = is_defined(given) ? given.clone() : given;
  if (StepTrace* const step = StepTrace::active()) {
    for (const Tensor& output : outputs) step->keep(output);
  }
  Pass pass(outputs, options, nullptr);
  Claims claims;
  for (auto& [tensor, gradient] : pass.leaves()) {
    if (is_defined(tensor.grad())) gradient = tensor.grad() + gradient;
    tensor.set_grad(StepTrace::active() || claims.take(gradient) ? gradient : gradient.clone());
  }
}

}  // namespace train

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
  const auto restore = train::recording_if(options.create_graph);
  const train::Pass pass(outputs, options, &inputs);
  Tensors gradients;
  for (const Tensor& input : inputs) {
    gradients.push_back(pass.gradient_of(input).contiguous());
    check(options.allow_unused || train::is_defined(gradients.back()),
          "the outputs do not depend on input {}; set allow_unused if that is meant", gradients.size() - 1);
  }
  return gradients;
}

}  // namespace ferrule
