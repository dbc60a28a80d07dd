// Stops a run halfway and resumes it, and takes what was saved on one device to the CPU.
#include "support.h"

namespace {

using namespace ferrule;

struct Run {
  explicit Run(Device device) : device(device), optimizer(parameters_on(device), {.lr = 0.05}) {}

  Tensors parameters_on(Device target) {
    model.to(target);
    return model.parameters();
  }

  TrainingState state() const { return {model.state_dict(), optimizer.state_dict()}; }

  /// It learns to add up its inputs.
  double step() {
    const Tensor x = randn({16, 3}, {.device = device});
    optimizer.zero_grad();
    const Tensor loss = nn::mse_loss(model(x), sum(x, {1}, /*keepdim=*/true));
    loss.backward();
    optimizer.step();
    return loss.item();
  }

  Device device;
  nn::Linear model{3, 1};
  optim::Adam optimizer;
};

void demonstrate(const example::Arguments& arguments) {
  const int64_t half = arguments.count("--steps");
  example::Progress progress(2 * half);
  Run unbroken(arguments.device());
  for (int64_t step = 0; step < 2 * half; ++step) {
    if (step == half) save_checkpoint("halfway.safetensors", unbroken.state());
    progress.add(unbroken.step());
  }
  progress.save_curve("save_and_load.svg");

  Run resumed(arguments.device());
  load_checkpoint("halfway.safetensors", resumed.state());
  for (int64_t step = 0; step < half; ++step) resumed.step();
  const bool differs = sum(ne(resumed.model.weight, unbroken.model.weight)).item() > 0;
  std::cout << (differs ? "The resumed run differs.\n" : "The resumed run is identical.\n");

  Run on_cpu{Device()};
  load_checkpoint("halfway.safetensors", on_cpu.state());
  on_cpu.model.weight.show("halfway, on the CPU");

  save_json(unbroken.model.weight, "weight.json");
  const Tensor weight = load_json("weight.json", Device());
  weight.show("at the end, on the CPU");
  weight.grad().show_shape("its gradient");
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, {{"--steps", "50"}}, demonstrate); }
