#pragma once

#include <string>
#include <vector>

#include "ferrule/session.h"
#include "graph/model.h"
#include "tuning/int8_layers.h"
#include "tuning/search.h"

namespace ferrule::tuning {

/// A model whose layers can each be given an arithmetic. Nodes that the compiler fuses, or that share a quantized
/// input, are one layer.
class TunableModel {
 public:
  struct Layer {
    std::vector<std::string> nodes;  ///< Their names, which a profile shows too.
    std::vector<size_t> int8_groups{};
  };

  TunableModel(Model model, Options options);

  /// Finds the ranges of the layers' inputs, and quantizes their weights. `next` is called after each sample.
  void calibrate(std::span<const NamedValues> samples, FunctionRef<void()> next);

  const std::vector<Layer>& layers() const { return layers_; }
  /// Whether calibration has found anything in it to quantize.
  bool can_be_int8(size_t layer) const;

  Model with(const Assignment& assignment) const;
  Session compile(const Assignment& assignment, bool profiles = false) const;

 private:
  void find_layers();

  Model model_;
  Options options_;
  std::vector<Layer> layers_;
  std::vector<Int8Group> int8_groups_;
};

}  // namespace ferrule::tuning
