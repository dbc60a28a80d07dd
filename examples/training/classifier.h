// Training a classifier on images like MNIST's, for both of its examples.
#pragma once

#include "support.h"

namespace example {

using ferrule::Tensor;
using ferrule::data::Images;

struct DataSet {
  Images train;
  Images test;

  int64_t classes() const { return std::llround(max(train.labels).item()) + 1; }
};

inline std::map<std::string, std::string> classifier_flags(int epochs) {
  return {{"--data", "/usr/share/datasets/fashion-mnist"},
          {"--train", ""},
          {"--test", ""},
          {"--epochs", std::to_string(epochs)}};
}

/// Two CSV files, or else a folder with MNIST's four IDX files.
inline DataSet load(const Arguments& arguments) {
  if (!arguments.text("--train").empty() || !arguments.text("--test").empty()) {
    if (arguments.text("--train").empty() || arguments.text("--test").empty())
      throw std::invalid_argument("give both --train and --test");
    return {ferrule::data::read_csv(arguments.text("--train")), ferrule::data::read_csv(arguments.text("--test"))};
  }
  const auto file = [&](const std::string& name) {
    for (const std::string& path :
         {arguments.text("--data") + "/" + name + ".gz", arguments.text("--data") + "/" + name}) {
      if (std::filesystem::exists(path)) return path;
    }
    throw std::runtime_error(name + " is not in " + arguments.text("--data") +
                             ".\nRun `apt-get install dataset-fashion-mnist`, give --data a folder with MNIST's files, "
                             "or give --train and --test CSV files.");
  };
  const auto part = [&](const std::string& name) {
    return ferrule::data::read_idx(file(name + "-images-idx3-ubyte"), file(name + "-labels-idx1-ubyte"));
  };
  return {part("train"), part("t10k")};
}

inline double percent_right(ferrule::nn::Module& model, const Images& images, ferrule::Device device) {
  const ferrule::NoGrad no_grad;
  model.eval();
  double right = 0;
  for (const ferrule::Tensors& batch : ferrule::data::DataLoader({images.pixels, images.labels}, {.batch_size = 250}))
    right += sum(eq(argmax(model(batch[0].to(device)), 1), batch[1])).item();
  return 100 * right / static_cast<double>(images.labels.size());
}

/// Trains the model, and writes `name`.onnx and `name`.svg.
inline void train(ferrule::nn::Module& model, const DataSet& data, const Arguments& arguments,
                  const std::string& name) {
  const ferrule::Device device = arguments.device();
  model.to(device);
  ferrule::optim::Adam optimizer(model.parameters());
  ferrule::data::DataLoader loader({data.train.pixels, data.train.labels}, {.batch_size = 64, .shuffle = true});
  const int64_t epochs = arguments.count("--epochs");
  Progress progress(epochs * loader.size());

  for (int64_t epoch = 1; epoch <= epochs; ++epoch) {
    model.train();
    // Smaller steps at the end let the weights settle.
    if (epoch == epochs && epoch > 1) optimizer.set_learning_rate(optimizer.learning_rate() / 4);
    for (const ferrule::Tensors& batch : loader) {
      optimizer.zero_grad();
      const Tensor loss = ferrule::nn::cross_entropy(model(batch[0].to(device)), batch[1]);
      loss.backward();
      optimizer.step();
      progress.add(loss.item());
    }
    const double right = percent_right(model, data.test, device);
    progress.out() << "Epoch " << epoch << ": " << right << "% of the test images are right." << '\n' << std::flush;
  }

  progress.save_curve(name + ".svg");
  export_onnx(model, slice(data.test.pixels, 0, 0, 1).to(device), name + ".onnx");
  std::cout << "The model is in " << name << ".onnx.\n";
}

}  // namespace example
