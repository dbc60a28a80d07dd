// A convolutional network, for MNIST or Fashion-MNIST.
#include "classifier.h"

namespace {

using namespace ferrule;

struct Network : nn::Module {
  Network(int64_t height, int64_t width, int64_t classes)
      : hidden(64 * (height / 4) * (width / 4), 128), scores(128, classes) {
    register_module("first", first);
    register_module("second", second);
    register_module("hidden", hidden);
    register_module("scores", scores);
  }

  Tensor forward(const Tensor& x) override {
    const Tensor strokes = relu(nn::max_pool2d(first(x), {2}));
    const Tensor parts = relu(nn::max_pool2d(second(strokes), {2}));
    return scores(relu(hidden(flatten(parts, 1))));
  }

  nn::Conv2d first{1, 32, 3, {.padding = {1}}};
  nn::Conv2d second{32, 64, 3, {.padding = {1}}};
  nn::Linear hidden;
  nn::Linear scores;
};

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, example::classifier_flags(4), [](const example::Arguments& arguments) {
    const example::DataSet data = example::load(arguments);
    Network model(data.train.pixels.dim(2), data.train.pixels.dim(3), data.classes());
    example::train(model, data, arguments, "mnist_cnn");
  });
}
