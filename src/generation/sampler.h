#pragma once

#include <random>

#include "ferrule/generator.h"

namespace ferrule {

/// Chooses tokens from their logits. A seed gives the same draws with every compiler.
class Sampler {
 public:
  /// Throws if an option is out of range. The `sample` index is added to the seed.
  explicit Sampler(const GenerationOptions& options, int64_t sample = 0);

  bool draws() const { return temperature_ > 0; }

  int64_t choose(std::span<const float> logits);

 private:
  struct Candidate {
    int64_t token;
    double weight;
  };

  void keep_likeliest();
  double total_weight() const;

  float temperature_;
  std::optional<int64_t> top_k_;
  float top_p_;
  float min_p_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace ferrule
