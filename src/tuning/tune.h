// Finding the fastest arithmetic for each layer of a model that keeps its outputs within an error.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/network.h"
#include "ferrule/session.h"

namespace ferrule::tuning {

struct TuneConfig {
  /// For each sample and each output, against `highest`. output_error.h defines it.
  double max_error = 0;
  /// A name that ends in .onnx gets standard ONNX, which can say only `highest` and int8. Any other gets an engine
  /// file.
  std::filesystem::path output_file{};
  /// Their `matmul_precision` must be unset, and their providers the CPU alone.
  Options options{};
  /// Called on the caller's thread with the share of the work that is done. If it throws, tuning stops.
  std::function<void(double done)> progress{};
};

struct TuneReport {
  /// The whole model in one arithmetic, or as it was tuned.
  struct Variant {
    std::string name;
    double seconds;  ///< On one of the samples.
    int64_t weight_bytes;
    double error;  ///< The largest on the samples that were held back.
  };
  struct Layer {
    std::string name;
    std::string arithmetic;
  };

  std::vector<Variant> variants;  ///< `highest` is the first, and the tuned model the last.
  std::vector<Layer> layers;
  size_t samples = 0;
  size_t held_back = 0;
};

/// A table of the variants, and a count of the layers in each arithmetic.
std::string to_string(const TuneReport& report);

/// Writes the tuned model. If that fails, the file that was there stays whole.
TuneReport tune(const Network& network, std::span<const NamedValues> samples, const TuneConfig& config);

}  // namespace ferrule::tuning
