// A perceptron with one hidden layer, for MNIST or Fashion-MNIST.
#include "classifier.h"

namespace nn = ferrule::nn;

int main(int argc, char** argv) {
  return example::run(argc, argv, example::classifier_flags(10), [](const example::Arguments& arguments) {
    const example::DataSet data = example::load(arguments);
    const int64_t pixels = data.train.pixels.dim(2) * data.train.pixels.dim(3);
    nn::Sequential model;
    model.add<nn::Flatten>().add<nn::Linear>(pixels, 128).add(ferrule::relu).add<nn::Linear>(128, data.classes());
    example::train(model, data, arguments, "mnist_mlp");
  });
}
