// Fits a small network to one period of the sine.
#include <numbers>

#include "support.h"

namespace {

using namespace ferrule;

void fit(const example::Arguments& arguments) {
  const auto angles = [&](int64_t count) {
    return (2 * rand({count, 1}, {.device = arguments.device()}) - 1) * std::numbers::pi;
  };
  nn::Sequential model;
  model.add<nn::Linear>(1, 32).add(ferrule::tanh).add<nn::Linear>(32, 32).add(ferrule::tanh).add<nn::Linear>(32, 1);
  model.to(arguments.device());
  optim::Adam optimizer(model.parameters(), {.lr = 0.01});

  const int64_t steps = arguments.count("--steps");
  example::Progress progress(steps);
  for (int64_t step = 0; step < steps; ++step) {
    optimizer.set_learning_rate(0.01 * static_cast<double>(steps - step) / static_cast<double>(steps));
    optimizer.zero_grad();
    const Tensor x = angles(64);
    const Tensor loss = nn::mse_loss(model(x), sin(x));
    loss.backward();
    optimizer.step();
    progress.add(loss.item());
  }
  progress.save_curve("sine.svg");
  const Tensor x = angles(1000);
  std::cout << "The largest error on new angles is " << max(abs(model(x) - sin(x))).item() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, {{"--steps", "2000"}}, fit); }
