// The members of Tensor that belong to autograd.
#include <iostream>

#include "core/convert.h"
#include "core/data_type.h"
#include "train/backward.h"
#include "train/step_trace.h"

namespace ferrule {

using train::AutogradSlot;
using train::bare;
using train::slot_of;

namespace {

std::string heading(const Tensor& tensor, std::string_view label) {
  return format_text("{}: tensor {:x}", label, reinterpret_cast<uintptr_t>(tensor.data()));
}

}  // namespace

double Tensor::item() const {
  train::prepare_to_read(*this);
  return to_double(bare(*this).to(Device()));
}

void Tensor::show(std::string_view label) const {
  if (train::StepTrace::active()) train::refuse_to_read_if_traced(*this);
  std::cout << heading(*this, label) << ' ' << bare(*this) << '\n' << std::flush;
}

void Tensor::show_shape(std::string_view label) const {
  std::cout << heading(*this, label) << format_text(" {}{}\n", type_, shape_) << std::flush;
}

bool Tensor::requires_grad() const { return slot_of(*this) && slot_of(*this)->requires_grad; }

Tensor& Tensor::set_requires_grad(bool on) {
  if (on == requires_grad()) return *this;
  check(is_float(type_), "only floats can require gradients, and this tensor holds {}", type_);
  AutogradSlot& slot = train::ensure_slot(*this);
  check(!slot.producer, "the result of an operation keeps its history; use detach() for one that has none");
  slot.requires_grad = on;
  return *this;
}

Tensor Tensor::grad() const {
  if (!slot_of(*this)) return {};
  train::StepTrace* const step = train::StepTrace::active();
  return step ? step->gradient_of(*this) : slot_of(*this)->grad;
}

void Tensor::set_grad(const Tensor& gradient) const {
  if (train::is_defined(gradient)) {
    check(slot_of(*this) != nullptr, "a tensor that has never required gradients cannot be given one");
    check(gradient.type_ == type_ && gradient.shape_ == shape_ && gradient.device_ == device_,
          "the gradient is {}{} on {}, but its tensor is {}{} on {}", gradient.type_, gradient.shape_,
          gradient.device_.name(), type_, shape_, device_.name());
  }
  if (!slot_of(*this)) return;
  if (train::StepTrace* const step = train::StepTrace::active()) return step->set_gradient(*this, gradient);
  slot_of(*this)->grad = gradient;
}

Tensor Tensor::detach() const {
  Tensor result = bare(*this);
  if (train::Trace* const trace = train::Trace::active()) trace->add_copy(*this, result);
  return result;
}

void Tensor::backward(const Tensor& gradient, bool retain_graph, bool create_graph) const {
  train::accumulate_gradients({*this}, {{gradient}, retain_graph, create_graph});
}

std::function<void()> Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  check(requires_grad(), "a tensor that requires no gradient cannot have a hook");
  AutogradSlot& slot = *slot_of(*this);
  if (slot.producer && slot.producer->hooks.size() <= slot.position) slot.producer->hooks.resize(slot.position + 1);
  train::Hooks& hooks = slot.producer ? slot.producer->hooks[slot.position] : slot.hooks;
  std::erase_if(hooks, [](const auto& each) { return !*each; });
  hooks.push_back(std::make_shared<decltype(hook)>(std::move(hook)));
  return [added = std::weak_ptr(hooks.back())] {
    if (const auto alive = added.lock()) *alive = nullptr;
  };
}

}  // namespace ferrule
