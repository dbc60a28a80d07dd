#include "train/tape.h"

#include <atomic>
#include <utility>

#include "core/data_type.h"
#include "train/gradients/rules.h"
#include "train/trace.h"

namespace ferrule {
namespace {

thread_local bool records_history = true;

}  // namespace

bool is_grad_enabled() { return records_history; }

bool set_grad_enabled(bool on) { return std::exchange(records_history, on); }

namespace train {
namespace {

Tensor without_elements(const Tensor& tensor) {
  if (!is_defined(tensor)) return {};
  alignas(std::max_align_t) static std::byte nowhere;
  Tensor stand_in = Tensor::borrow_on(tensor.device(), tensor.type(), tensor.shape(), &nowhere);
  TensorInternals::gradient_slot(stand_in) = TensorInternals::gradient_slot(tensor);
  return stand_in;
}

}  // namespace

Record::~Record() {
  // The outermost destructor takes the inputs of all others, and drops them one by one.
  thread_local std::vector<Tensors>* pending = nullptr;
  if (inputs.empty()) return;
  if (pending) {
    pending->push_back(std::move(inputs));
    return;
  }
  std::vector<Tensors> taken;
  pending = &taken;
  inputs.clear();
  while (!taken.empty()) {
    const Tensors next = std::move(taken.back());
    taken.pop_back();
  }
  pending = nullptr;
}

void AutogradSlot::record_copy(const Tensor& source, Tensor& copy) const {
  static const auto& kCopy =
      *new auto(std::make_shared<const Signature>(Signature{{.op_type = "Copy"}, &copy_gradient(), {false}}));
  if (Trace* const active = Trace::active()) active->add_copy(source, copy);
  if (requires_grad && is_grad_enabled()) record(kCopy, {&source, 1}, {&copy, 1});
}

AutogradSlot& ensure_slot(Tensor& tensor) {
  if (!slot_of(tensor)) TensorInternals::gradient_slot(tensor) = std::make_shared<AutogradSlot>();
  return *slot_of(tensor);
}

Tensor bare(const Tensor& tensor) {
  Tensor result = tensor;
  TensorInternals::gradient_slot(result).reset();
  return result;
}

void set_producer(Tensor& output, std::shared_ptr<Record> producer, size_t position) {
  if (!is_float(output.type())) return;
  AutogradSlot& slot = ensure_slot(output);
  slot.requires_grad = true;
  slot.producer = std::move(producer);
  slot.position = position;
}

void record(std::shared_ptr<const Signature> signature, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  static std::atomic<uint64_t> serials{0};
  const Reads reads = signature->gradient ? signature->gradient->reads : kNothing;
  const auto made = std::make_shared<Record>();
  made->serial = ++serials;
  made->inputs.reserve(inputs.size());
  made->outputs.reserve(outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_read = (reads & kInputs) != 0 || signature->is_constant[i] || !is_float(inputs[i].type());
    made->versions.push_back(made->inputs.emplace_back(is_read ? inputs[i] : without_elements(inputs[i])).version());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    made->versions.push_back(
        made->outputs.emplace_back(bare((reads & kOutputs) != 0 ? outputs[i] : without_elements(outputs[i])))
            .version());
    if (slot_of(outputs[i]) && slot_of(outputs[i])->is_stand_in) made->edges.push_back(slot_of(outputs[i])->edge);
    set_producer(outputs[i], made, i);
  }
  made->signature = std::move(signature);
}

}  // namespace train
}  // namespace ferrule
