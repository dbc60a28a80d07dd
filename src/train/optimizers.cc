#include <cmath>
#include <set>

#include "core/device_driver.h"
#include "core/optimizer_step.h"
#include "core/os/cpu_info.h"
#include "core/os/memory.h"
#include "core/threads.h"
#include "cpu/common/simd_kernels.h"
#include "eager/eager_plan.h"
#include "ferrule/optim.h"
#include "train/dispatch.h"
#include "train/step_trace.h"

namespace ferrule::optim {

using train::bare;
using train::is_defined;
using Rule = OptimizerStep::Rule;

namespace {

struct State {
  Tensor parameter;
  Tensor steps = Tensor::zeros(DataType::kInt64, {});
  Tensor mean{};
  Tensor squares{};
};

OptimizerStep placed(OptimizerStep step, State& state, const Tensor& gradient) {
  step.is_double = state.parameter.type() == DataType::kFloat64;
  step.count = state.parameter.size();
  step.parameter = state.parameter.mutable_data();
  step.gradient = gradient.data();
  step.mean = state.mean.mutable_data();
  step.squares = state.squares.mutable_data();
  return step;
}

// All parameters are one job, since a small one would not repay waking a thread.
void take_on_host(std::span<const OptimizerStep> steps) {
  constexpr int64_t kElementsPerTask = 8192;
  constexpr size_t kTasksOfShortWork = 32;
  std::vector<std::pair<const OptimizerStep*, int64_t>> tasks;
  for (const OptimizerStep& step : steps) {
    for (int64_t begin = 0; begin < step.count; begin += kElementsPerTask) tasks.emplace_back(&step, begin);
  }
  const cpu::SimdKernels& simd = cpu::simd_kernels(selected_isa());
  const auto work = [&] {
    Threads(get_num_threads()).for_each(std::ssize(tasks), [&](int64_t index, int) {
      const auto [step, begin] = tasks[index];
      simd.optimize(*step, begin, std::min(begin + kElementsPerTask, step->count));
    });
  };
  tasks.size() > kTasksOfShortWork ? run_long_work(work) : work();
}

void take_on_device(const OptimizerStep& step, State& state, const Tensor& gradient) {
  if (DeviceDriver::of(gradient.device()).default_queue()->optimize(placed(step, state, gradient))) return;
  const std::array members{&State::parameter, &State::mean, &State::squares};
  State copy;
  for (const auto member : members) copy.*member = bare(state.*member).to(Device());
  const Tensor slopes = gradient.to(Device());
  take_on_host(std::array{placed(step, copy, slopes)});
  for (const auto member : members) {
    if (is_defined(copy.*member)) assign(state.*member, copy.*member);
  }
}

// Pages come from the system as zeros, and take no memory until they are written. Many of an embedding's never are.
Tensor untouched_zeros(const Tensor& like) {
  if (!like.device().is_cpu() || like.byte_size() < os::kHugePageBytes)
    return zeros(like.shape(), {like.type(), like.device()});
  return TensorInternals::adopt(like.type(), like.shape(), Buffer::long_lived(like.byte_size()));
}

bool can_be_updated(const Tensor& parameter) {
  return parameter.type() == DataType::kFloat32 || parameter.type() == DataType::kFloat64;
}

void require_at_least_zero(std::initializer_list<std::pair<std::string_view, double>> settings) {
  for (const auto& [name, value] : settings) check(value >= 0, "{} is {}, but must be 0 or more", name, value);
}

}  // namespace

struct Optimizer::Impl {
  /// The settings of a parameter's step of that number, from 1 on.
  using Schedule = std::function<OptimizerStep(double rate, int64_t number)>;

  Impl(double rate, Schedule schedule, double first_squares = 0)
      : rate(Tensor::scalar(rate)), schedule(std::move(schedule)), first_squares(first_squares) {
    require_at_least_zero({{"lr", rate}});
  }

  OptimizerStep next_step(const State& state) const {
    return schedule(rate.values<double>()[0], state.steps.values<int64_t>()[0] + 1);
  }

  Tensor rate;
  Schedule schedule;
  double first_squares;
  std::vector<State> states;
};

Optimizer::Optimizer(const Tensors& parameters, std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {
  check(!parameters.empty(), "there are no parameters to optimize");
  const Rule rule = impl_->schedule(0, 1).rule;
  std::set<const train::AutogradSlot*> seen;
  for (const Tensor& parameter : parameters) {
    const train::AutogradSlot* const slot = train::slot_of(parameter);
    const size_t number = impl_->states.size();
    check(slot && !slot->producer, "parameter {} must be a tensor that requires gradients, and no operation's result",
          number);
    check(seen.insert(slot).second, "parameter {} is given twice", number);
    check(parameter.is_contiguous() && (can_be_updated(parameter) || !parameter.requires_grad()),
          "parameter {} must be contiguous, and float or double", number);
    State& state = impl_->states.emplace_back(parameter);
    if (!can_be_updated(parameter)) continue;
    const TensorOptions like{parameter.type(), parameter.device()};
    if (rule == Rule::kMomentum || rule == Rule::kAdam) state.mean = untouched_zeros(parameter);
    if (rule == Rule::kAdagrad || rule == Rule::kAdam)
      state.squares =
          impl_->first_squares == 0 ? untouched_zeros(parameter) : full(parameter.shape(), impl_->first_squares, like);
  }
}

void Optimizer::step() {
  for (const State& state : impl_->states) {
    check(can_be_updated(state.parameter) || !is_defined(state.parameter.grad()),
          "a parameter of {} cannot be updated; convert the module to float first", state.parameter.type());
  }
  if (train::StepTrace* const trace = train::StepTrace::active()) {
    for (State& state : impl_->states) {
      const auto next_step = [impl = impl_, &state] { return placed(impl->next_step(state), state, {}); };
      trace->update(state.parameter, {0, next_step, state.steps});
    }
    return;
  }
  std::vector<OptimizerStep> on_host;
  Tensors gradients;
  for (State& state : impl_->states) {
    if (!is_defined(state.parameter.grad())) continue;
    Tensor gradient = bare(state.parameter.grad()).contiguous();
    if (gradient.data() == state.parameter.data()) gradient = gradient.clone();
    const OptimizerStep step = impl_->next_step(state);
    ++state.steps.mutable_values<int64_t>()[0];
    gradient.device().is_cpu() ? on_host.push_back(placed(step, state, gradient))
                               : take_on_device(step, state, gradient);
    gradients.push_back(std::move(gradient));
  }
  take_on_host(on_host);
}

void Optimizer::zero_grad() const {
  for (const State& state : impl_->states) state.parameter.set_grad({});
}

double Optimizer::learning_rate() const {
  train::prepare_to_read(impl_->rate);
  return impl_->rate.values<double>()[0];
}

void Optimizer::set_learning_rate(double rate) {
  require_at_least_zero({{"lr", rate}});
  if (train::StepTrace::active()) fail(ErrorCode::kUnsupported, "it sets a learning rate");
  impl_->rate.mutable_values<double>()[0] = rate;
}

NamedTensors Optimizer::state_dict() const {
  NamedTensors named{{"lr", impl_->rate}};
  for (size_t i = 0; i < impl_->states.size(); ++i) {
    const State& state = impl_->states[i];
    named.emplace_back(format_text("{}.steps", i), state.steps);
    if (is_defined(state.mean)) named.emplace_back(format_text("{}.mean", i), state.mean);
    if (is_defined(state.squares)) named.emplace_back(format_text("{}.squares", i), state.squares);
  }
  return named;
}

namespace {

auto sgd_schedule(const SgdOptions& options) {
  require_at_least_zero({{"momentum", options.momentum}, {"weight_decay", options.weight_decay}});
  check(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
        "nesterov needs momentum, and no dampening");
  return [options](double rate, int64_t number) {
    return OptimizerStep{.rule = options.momentum == 0 ? Rule::kPlain : Rule::kMomentum,
                         .rate = rate,
                         .decay = options.weight_decay,
                         .beta1 = options.momentum,
                         .mean_added = number == 1 ? 1 : 1 - options.dampening,
                         .look_ahead = options.nesterov ? options.momentum : 0};
  };
}

auto adagrad_schedule(const AdagradOptions& options) {
  require_at_least_zero({{"lr_decay", options.lr_decay},
                         {"weight_decay", options.weight_decay},
                         {"initial_accumulator_value", options.initial_accumulator_value},
                         {"eps", options.eps}});
  return [options](double rate, int64_t number) {
    return OptimizerStep{.rule = Rule::kAdagrad,
                         .rate = rate / (1 + static_cast<double>(number - 1) * options.lr_decay),
                         .decay = options.weight_decay,
                         .epsilon = options.eps};
  };
}

auto adam_schedule(const AdamOptions& options, double decay, double decoupled_decay) {
  require_at_least_zero({{"eps", options.eps}, {"weight_decay", decay + decoupled_decay}});
  for (const double beta : {options.beta1, options.beta2})
    check(beta >= 0 && beta < 1, "a beta is {}, but must be in [0, 1)", beta);
  return [=](double rate, int64_t number) {
    return OptimizerStep{.rule = Rule::kAdam,
                         .rate = rate / (1 - std::pow(options.beta1, number)),
                         .decay = decay,
                         .shrinking = 1 - rate * decoupled_decay,
                         .beta1 = options.beta1,
                         .mean_added = 1 - options.beta1,
                         .beta2 = options.beta2,
                         .squares_added = 1 - options.beta2,
                         .root_factor = 1 / std::sqrt(1 - std::pow(options.beta2, number)),
                         .epsilon = options.eps};
  };
}

}  // namespace

SGD::SGD(const Tensors& parameters, const SgdOptions& options)
    : Optimizer(parameters, std::make_shared<Impl>(options.lr, sgd_schedule(options))) {}

Adagrad::Adagrad(const Tensors& parameters, const AdagradOptions& options)
    : Optimizer(parameters,
                std::make_shared<Impl>(options.lr, adagrad_schedule(options), options.initial_accumulator_value)) {}

Adam::Adam(const Tensors& parameters, const AdamOptions& options)
    : Optimizer(parameters,
                std::make_shared<Impl>(options.lr, adam_schedule(options, options.weight_decay.value_or(0), 0))) {}

AdamW::AdamW(const Tensors& parameters, const AdamOptions& options)
    : Optimizer(parameters,
                std::make_shared<Impl>(options.lr, adam_schedule(options, 0, options.weight_decay.value_or(0.01)))) {}

}  // namespace ferrule::optim
