// One record's gradients. Unless they are to have a history, its rule is traced once and then runs as one fused plan.
#include "train/backward.h"
#include "train/eager_plans.h"
#include "train/gradients/rules.h"
#include "train/trace.h"

namespace ferrule::train {
namespace {

void require_usable(const Record& record) {
  const std::string& name = record.signature->operation.op_type;
  check(!record.outputs.empty(),
        "the history of {} has been freed by an earlier pass; give that one retain_graph to go through it twice", name);
  if (record.signature->gradient == nullptr) fail(ErrorCode::kUnsupported, "{} has no gradient in this form", name);
  const uint64_t* version = record.versions.begin();
  for (const Tensors* saved : {&record.inputs, &record.outputs}) {
    for (const Tensor& tensor : *saved) {
      check(tensor.version() == *version++,
            "a tensor that the gradient of {} needs has been overwritten since, as by an optimizer's step", name);
    }
  }
}

Tensors apply_rule(const Signature& signature, const Tensors& inputs, const Tensors& outputs, const Tensors& gradients,
                   const SmallVector<bool>& wanted) {
  Tensors results =
      signature.gradient->rule({{signature.operation, inputs}, signature.is_constant, outputs, gradients, wanted});
  results.resize(inputs.size());
  for (size_t i = 0; i < results.size(); ++i)
    results[i] =
        wanted[i] && is_defined(results[i]) ? cast(sum_to(results[i], inputs[i].shape()), inputs[i].type()) : Tensor();
  return results;
}

std::shared_ptr<CachedPlan> compile_rule(const Record& record, Tensors gradients, const SmallVector<bool>& wanted,
                                         EagerPlan::Inputs operands) {
  Trace trace(Trace::Purpose::kCompiling);
  Tensors inputs = record.inputs;
  Tensors outputs = record.outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_defined(inputs[i])) continue;
    inputs[i] = record.signature->is_constant[i] ? bare(inputs[i]).clone() : trace.add_input(inputs[i]);
  }
  for (Tensors* tensors : {&outputs, &gradients}) {
    for (Tensor& tensor : *tensors) tensor = is_defined(tensor) ? trace.add_input(tensor) : tensor;
  }
  Tensors results = apply_rule(*record.signature, inputs, outputs, gradients, wanted);
  SmallVector<size_t> positions;
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_defined(results[i])) positions.push_back(i);
  }
  std::erase_if(results, [](const Tensor& result) { return !is_defined(result); });
  auto made = std::make_shared<CachedPlan>(trace.finish(results), operands);
  made->positions = positions;
  return made;
}

Tensors run_compiled_rule(const Record& record, const Tensors& gradients, const SmallVector<bool>& wanted) {
  PlanKey key;
  key.add_bytes(UINT32_MAX);  // No operator's name is this long.
  key.add_bytes(record.signature->id);
  SmallVector<const Tensor*, 8> operands;
  for (size_t i = 0; i < record.inputs.size(); ++i) {
    key.add_bytes(wanted[i]);
    if (!record.signature->is_constant[i]) operands.push_back(&record.inputs[i]);
  }
  // The signature settles the layouts of the inputs and of the outputs.
  for (const Tensor& output : record.outputs) operands.push_back(&output);
  for (const Tensor& gradient : gradients) {
    key.add_layout(gradient);
    if (is_defined(gradient)) operands.push_back(&gradient);
  }
  const std::shared_ptr<CachedPlan> cached =
      cached_plan(key, [&] { return compile_rule(record, gradients, wanted, operands); });
  Tensors computed = cached->plan.run(operands);
  Tensors results(record.inputs.size());
  for (size_t i = 0; i < computed.size(); ++i) results[cached->positions[i]] = std::move(computed[i]);
  return results;
}

}  // namespace

Tensors differentiate(const std::shared_ptr<Record>& record, const Tensors& gradients,
                      const SmallVector<bool>& wanted) {
  require_usable(*record);
  const bool is_copy = record->signature->gradient == &copy_gradient();
  if (!is_grad_enabled() && !Trace::active() && !is_copy) return run_compiled_rule(*record, gradients, wanted);
  Tensors outputs = record->outputs;
  for (size_t i = 0; i < outputs.size(); ++i) set_producer(outputs[i], record, i);
  for (size_t i = 0; i < record->edges.size() && Trace::active(); ++i)
    Trace::active()->mark(outputs[i], record->edges[i]);
  return apply_rule(*record->signature, record->inputs, outputs, gradients, wanted);
}

}  // namespace ferrule::train
