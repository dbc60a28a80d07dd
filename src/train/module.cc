#include <algorithm>
#include <map>
#include <set>

#include "core/data_type.h"
#include "ferrule/nn.h"
#include "train/dispatch.h"
#include "train/names.h"

namespace ferrule::nn {
namespace {

class Function final : public Module {
 public:
  explicit Function(Tensor (*function)(const Tensor&)) : function_(function) {}
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  Tensor (*function_)(const Tensor&);
};

}  // namespace

void Module::add_member(Member member) {
  check(std::ranges::count(members_, member.name, &Member::name) == 0, "the module has a member '{}' already",
        member.name);
  members_.push_back(std::move(member));
}

void Module::register_parameter(std::string name, Tensor& tensor) {
  if (train::is_defined(tensor)) add_member({std::move(name), &tensor.set_requires_grad(), nullptr, true});
}

void Module::register_buffer(std::string name, Tensor& tensor) {
  if (train::is_defined(tensor)) add_member({std::move(name), &tensor});
}

void Module::register_module(std::string name, Module& module) {
  for (std::vector<const Module*> inside{&module}; !inside.empty();) {
    const Module* const next = inside.back();
    inside.pop_back();
    check(next != this, "'{}' would make the module a part of itself", name);
    for (const Member& member : next->members_) {
      if (member.module) inside.push_back(member.module);
    }
  }
  add_member({std::move(name), nullptr, &module});
}

std::vector<Module::Member> Module::tensors() const {
  std::vector<Member> all;
  for (const Member& member : members_) {
    if (member.tensor && train::is_defined(*member.tensor)) all.push_back(member);
    for (Member& inner : member.module ? member.module->tensors() : std::vector<Member>()) {
      inner.name = member.name + "." + inner.name;
      all.push_back(std::move(inner));
    }
  }
  return all;
}

NamedTensors Module::named_parameters() const {
  NamedTensors named;
  std::set<const train::AutogradSlot*> seen;  // Layers may share a weight.
  for (const Member& member : tensors()) {
    // One that has been replaced by a plain tensor has no slot.
    const train::AutogradSlot* const slot = train::slot_of(*member.tensor);
    if (member.is_parameter && (!slot || seen.insert(slot).second)) named.emplace_back(member.name, *member.tensor);
  }
  return named;
}

Tensors Module::parameters() const {
  Tensors all;
  for (auto& [name, tensor] : named_parameters()) all.push_back(std::move(tensor));
  return all;
}

NamedTensors Module::state_dict() const {
  NamedTensors named;
  for (const Member& member : tensors()) named.emplace_back(member.name, train::bare(*member.tensor));
  return named;
}

void Module::freeze(const std::string& pattern, bool frozen) {
  // Through a copy of the handle, only a tensor that has a slot can be changed.
  for (const Member& member : tensors()) {
    if (member.is_parameter) train::ensure_slot(*member.tensor);
  }
  for (auto& [name, tensor] : train::matching(named_parameters(), pattern))
    tensor.set_requires_grad(!frozen).set_grad({});
}

void Module::zero_grad() const {
  for (const Member& member : tensors()) member.tensor->set_grad({});
}

std::vector<Module*> Module::modules() {
  std::vector<Module*> all{this};
  for (const Member& member : members_) {
    if (member.module) std::ranges::copy(member.module->modules(), std::back_inserter(all));
  }
  return all;
}

void Module::train(bool on) {
  is_training_ = on;
  for (const Member& member : members_) {
    if (member.module) member.module->train(on);
  }
}

void Module::replace_tensors(const std::function<Tensor(const Tensor&)>& replacement) {
  // Weights that were shared stay so. A module that is registered twice shows the new ones too.
  std::map<std::shared_ptr<GradientSlot>, Tensor> replaced;
  for (const Member& member : tensors()) {
    Tensor& tensor = *member.tensor;
    if (!member.is_parameter) {
      tensor = replacement(tensor);
      continue;
    }
    train::ensure_slot(tensor);
    Tensor& made = replaced[TensorInternals::gradient_slot(tensor)];
    if (!train::is_defined(made)) {
      made = replacement(train::bare(tensor));
      train::ensure_slot(made).requires_grad = tensor.requires_grad();
      replaced[TensorInternals::gradient_slot(made)] = made;
    }
    tensor = made;
  }
}

void Module::to(Device device) {
  replace_tensors([&](const Tensor& tensor) { return tensor.to(device); });
}

void Module::to(DataType type) {
  check(is_float(type), "a module's weights cannot be {}", type);
  replace_tensors([&](const Tensor& tensor) { return is_float(tensor.type()) ? cast(tensor, type) : tensor; });
}

Sequential& Sequential::add(std::unique_ptr<Module> layer) {
  check(layer != nullptr, "the layer is null");
  layer->train(is_training());
  layers_.push_back(std::move(layer));
  register_module(std::to_string(layers_.size() - 1), *layers_.back());
  return *this;
}

Sequential& Sequential::add(Tensor (*function)(const Tensor&)) {
  check(function != nullptr, "the function is null");
  return add<Function>(function);
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor result = x;
  for (const auto& layer : layers_) result = layer->forward(result);
  return result;
}

}  // namespace ferrule::nn
