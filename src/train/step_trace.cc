#include "train/step_trace.h"

#include <algorithm>

#include "graph/builder.h"
#include "ops/registry.h"
#include "train/dispatch.h"

namespace ferrule::train {
namespace {

void require_traceable(const Tensor& tensor) {
  if (!tensor.device().is_cpu()) fail(ErrorCode::kUnsupported, "it has a tensor on '{}'", tensor.device().name());
  if (tensor.type() == DataType::kString) fail(ErrorCode::kUnsupported, "it has a tensor of strings");
  refuse_to_read_if_traced(tensor);
}

// The bytes that a tensor reaches.
std::pair<const std::byte*, const std::byte*> extent_of(const Tensor& tensor) {
  const auto* begin = static_cast<const std::byte*>(tensor.data());
  if (tensor.size() == 0) return {begin, begin};
  const auto size = static_cast<int64_t>(element_size(tensor.type()));
  const std::byte* end = begin + size;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.dim(axis) - 1) * tensor.strides()[axis] * size;
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

// A few elements are compared, since NumPy may change them unseen.
std::function<bool()> guard_elements(const Tensor& tensor) {
  constexpr size_t kMostCompared = 256;
  if (!tensor.device().is_cpu() || tensor.type() == DataType::kString || !tensor.is_contiguous() ||
      tensor.byte_size() > kMostCompared)
    return [tensor, version = tensor.version()] { return tensor.version() == version; };
  const auto bytes = [tensor] { return std::string_view(static_cast<const char*>(tensor.data()), tensor.byte_size()); };
  return [bytes, before = std::string(bytes())] { return bytes() == before; };
}

Hooks live_hooks(Hooks hooks) {
  std::erase_if(hooks, [](const auto& hook) { return !*hook; });
  return hooks;
}

}  // namespace

bool may_overlap(const Tensor& a, const Tensor& b) {
  const auto [begin, end] = extent_of(a);
  const auto [first, last] = extent_of(b);
  return std::less()(first, end) && std::less()(begin, last);
}

StepTrace* StepTrace::active() {
  Trace* const trace = Trace::active();
  return trace && trace->purpose() == Purpose::kStep ? static_cast<StepTrace*>(trace) : nullptr;
}

Tensor StepTrace::stand_in(DataType type, const Shape& shape, Edge* edge) {
  alignas(std::max_align_t) static std::array<std::byte, 16> zero{};
  Tensor tensor = Tensor::borrow(type, shape, zero.data(), Strides(shape.size(), 0), stand_ins_);
  mark(tensor, edge);
  return tensor;
}

Tensor StepTrace::add_argument(const Tensor& tensor) {
  require_traceable(tensor);
  if (tensor.requires_grad()) fail(ErrorCode::kUnsupported, "an argument requires gradients");
  return stand_in(tensor.type(), tensor.shape(), graph_.add_input({}, ValueInfo::of(tensor.type(), tensor.shape())));
}

Tensor StepTrace::add_source(DataType type, const Shape& shape, TracedStep::Source source) {
  Edge* const edge = graph_.add_input({}, ValueInfo::of(type, shape));
  inputs_.push_back({edge, nullptr, std::move(source)});
  return stand_in(type, shape, edge);
}

Edge* StepTrace::edge_of(const Tensor& tensor) {
  if (!is_defined(tensor)) return nullptr;
  if (has(tensor)) {
    Edge* const edge = Trace::edge_of(tensor);
    if (const auto view = viewed_.find(edge); view != viewed_.end() && replaced_.contains(view->second))
      fail(ErrorCode::kUnsupported, "it uses a view of a tensor after overwriting that");
    return edge;
  }
  require_traceable(tensor);
  if (const AutogradSlot* const slot = slot_of(tensor)) {
    if (slot->producer && is_grad_enabled() && !slot->producer->outputs.empty())
      fail(ErrorCode::kUnsupported, "it uses a tensor whose history began outside it");
    if (!slot->producer) watched_.emplace(slot, tensor);
  }
  Outsider& outsider = outsider_for(tensor);
  if (outsider.is_updated) fail(ErrorCode::kUnsupported, "it reads a parameter after the optimizer's step");
  if (outsider.edge == nullptr) {
    outsider.edge = graph_.add_input({}, ValueInfo::of(tensor.type(), tensor.shape()));
    inputs_.push_back({outsider.edge, &outsider});
  }
  return outsider.edge;
}

Tensors StepTrace::add(const Operation& operation, std::span<const Tensor> inputs, const SmallVector<bool>& constants,
                       std::span<const ValueInfo> outputs) {
  const GraphBuilder build(graph_);
  std::vector<Edge*> operands;
  operands.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    operands.push_back(constants[i] && is_defined(inputs[i]) ? build.constant(bare(inputs[i]).clone())
                                                             : edge_of(inputs[i]));
  const std::vector<Edge*> edges =
      build.node({operation.op_type, operation.attributes, operation.domain}, operands, outputs.size());
  const bool may_view =
      Registry::instance().find(operation.domain, operation.op_type)->only_moves() && !operands.empty();
  Tensors results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (may_view) viewed_[edges[i]] = viewed_.contains(operands[0]) ? viewed_[operands[0]] : operands[0];
    const std::optional<Shape> shape = outputs[i].static_shape();
    if (!shape || outputs[i].type == DataType::kString)
      fail(ErrorCode::kUnsupported, "the shape of the result of {} depends on data", operation.op_type);
    results.push_back(stand_in(outputs[i].type, *shape, edges[i]));
  }
  return results;
}

void StepTrace::note_read(const Tensor& tensor) {
  Outsider& outsider = outsider_for(tensor);
  if (outsider.is_updated || std::ranges::count(overwritten_, &outsider) > 0)
    fail(ErrorCode::kUnsupported, "it reads the elements of a tensor that it has changed");
  outsider.is_read = true;
}

StepTrace::Leaf* StepTrace::find_leaf(const Tensor& tensor) {
  const auto found = leaf_positions_.find(slot_of(tensor));
  return found == leaf_positions_.end() ? nullptr : &leaves_[found->second];
}

Tensor StepTrace::gradient_of(const Tensor& leaf) {
  if (const Leaf* const known = find_leaf(leaf)) return known->gradient;
  leaf_positions_.emplace(slot_of(leaf), leaves_.size());
  Leaf& added = leaves_.emplace_back(Leaf{.tensor = leaf, .has_read_earlier = true});
  if (is_defined(slot_of(leaf)->grad))
    added.gradient = add_source(leaf.type(), leaf.shape(), [leaf] { return bare(slot_of(leaf)->grad).contiguous(); });
  return added.gradient;
}

void StepTrace::set_gradient(const Tensor& leaf, const Tensor& gradient) {
  if (leaf_positions_.emplace(slot_of(leaf), leaves_.size()).second) leaves_.push_back({leaf});
  Leaf& known = *find_leaf(leaf);
  known.gradient = gradient;
  known.is_written = true;
  known.is_consumed = false;
}

void StepTrace::overwrite(const Tensor& target, const Tensor& source) {
  if (has(target)) fail(ErrorCode::kUnsupported, "it overwrites a tensor that it has computed");
  edge_of(target);
  Outsider& outsider = outsider_for(target);
  if (outsider.is_fixed) fail(ErrorCode::kUnsupported, "it overwrites a constant of an imported model");
  replaced_.insert(std::exchange(outsider.edge, edge_of(source)));
  if (std::ranges::count(overwritten_, &outsider) == 0) overwritten_.push_back(&outsider);
}

void StepTrace::update(const Tensor& parameter, TracedStep::Update update) {
  const Tensor gradient = gradient_of(parameter);
  if (!is_defined(gradient)) return;
  if (has(parameter) || std::ranges::count(overwritten_, &outsider_for(parameter)) > 0)
    fail(ErrorCode::kUnsupported, "its optimizer has a parameter that the step has made or overwritten");
  updates_.push_back({edge_of(parameter), edge_of(gradient), std::move(update)});
  outsider_for(parameter).is_updated = find_leaf(parameter)->is_consumed = true;
}

void StepTrace::finish_gradients(TracedStep& step) {
  for (const Leaf& leaf : std::exchange(leaves_, {})) {
    if (has(leaf.tensor)) continue;
    if (leaf.has_read_earlier) {
      step.guards.emplace_back([tensor = leaf.tensor, had = is_defined(slot_of(leaf.tensor)->grad)] {
        return is_defined(slot_of(tensor)->grad) == had;
      });
    }
    if (!leaf.is_written) continue;
    // A step that begins by dropping the gradients has no use for those of the last, so they need never all exist.
    if (!is_defined(leaf.gradient) || (leaf.is_consumed && !leaf.has_read_earlier)) {
      step.cleared.push_back(leaf.tensor);
      continue;
    }
    graph_.add_output(edge_of(leaf.gradient));
    step.stores.emplace_back([tensor = leaf.tensor](const Tensor& value) { tensor.set_grad(value.clone()); });
  }
}

// The graph takes tensors from outside as unrelated, which would be wrong for two views of memory that changes.
void StepTrace::refuse_overlaps() const {
  for (const Input& input : inputs_) {
    const Outsider* const changed = input.outsider;
    if (!changed || (!changed->is_updated && std::ranges::count(overwritten_, changed) == 0)) continue;
    for (const Input& other : inputs_) {
      if (other.outsider && other.outsider != changed && may_overlap(changed->tensor, other.outsider->tensor))
        fail(ErrorCode::kUnsupported, "it changes a tensor that shares memory with another");
    }
  }
}

void StepTrace::finish_inputs(TracedStep& step) {
  size_t position = graph_.inputs().size() - inputs_.size();
  for (Input& input : inputs_) {
    const Tensor* const tensor = input.outsider ? &input.outsider->tensor : nullptr;
    // What nobody else holds, as a number in a formula, can never change.
    if (tensor &&
        (TensorInternals::is_sole_owner(*tensor) || (input.outsider->is_fixed && !input.outsider->is_updated))) {
      graph_.replace_uses(input.edge, graph_.add_constant(Constant::of(tensor->contiguous())));
      graph_.remove_input(position);
      continue;
    }
    step.examples.push_back(tensor ? *tensor : Tensor());
    if (tensor) input.source = [held = *tensor] { return held; };
    step.sources.push_back(std::move(input.source));
    ++position;
  }
  for (const auto& [address, outsider] : outsiders_) {
    if (outsider.is_fixed || (outsider.is_read && !TensorInternals::is_sole_owner(outsider.tensor)))
      step.guards.push_back(guard_elements(outsider.tensor));
    if (outsider.is_updated || std::ranges::count(overwritten_, &outsider) > 0) step.changed.push_back(outsider.tensor);
  }
}

TracedStep StepTrace::finish_step(Tensors results) {
  TracedStep step;
  step.result_count = results.size();
  const bool has_gradients = std::ranges::any_of(leaves_, [](const Leaf& leaf) { return is_defined(leaf.gradient); });
  if (!has_gradients && updates_.empty() && std::ranges::any_of(results, &Tensor::requires_grad))
    fail(ErrorCode::kUnsupported, "it returns a tensor with history, and does not call backward()");
  for (const Tensor& result : std::exchange(results, {})) graph_.add_output(edge_of(result));
  finish_gradients(step);
  check(stand_ins_.use_count() == 1,
        "a compiled step keeps a tensor that it has computed, which later calls could not renew; return it instead");
  for (const auto& [slot, tensor] : std::exchange(watched_, {})) {
    step.guards.emplace_back([tensor, required = slot->requires_grad, hooks = live_hooks(slot->hooks)] {
      return tensor.requires_grad() == required && live_hooks(slot_of(tensor)->hooks) == hooks;
    });
  }
  for (Edge* const edge : kept_) {
    if (edge->is_graph_output()) continue;
    graph_.add_output(edge);
    step.stores.emplace_back();
  }
  refuse_overlaps();
  for (const Outsider* const outsider : overwritten_) {
    if (TensorInternals::is_sole_owner(outsider->tensor)) continue;
    graph_.add_output(outsider->edge);
    step.stores.emplace_back([target = outsider->tensor](const Tensor& value) { assign(target, value); });
  }
  for (const Update& update : updates_) graph_.add_output(update.gradient);
  finish_inputs(step);
  for (Update& update : updates_) {
    update.traced.parameter = std::ranges::find(graph_.inputs(), update.parameter) - graph_.inputs().begin();
    step.updates.push_back(std::move(update.traced));
  }
  graph_.remove_unused();
  step.graph = std::move(graph_);
  return step;
}

void prepare_to_read(const Tensor& tensor) {
  refuse_to_read_if_traced(tensor);
  if (StepTrace* const step = StepTrace::active()) step->note_read(tensor);
}

}  // namespace ferrule::train
