#pragma once

#include <random>

#include "core/token_draw.h"
#include "ferrule/generator.h"

namespace ferrule {

/// Chooses tokens from their logits. A seed gives the same draws with every compiler.
class Sampler {
 public:
  /// Throws if an option is out of range. Each `sample` of a seed has draws of its own.
  explicit Sampler(const GenerationOptions& options, int64_t sample = 0);

  bool draws() const { return temperature_ > 0; }

  int64_t choose(std::span<const float> logits);
  /// The same choice, for a device to make.
  TokenDraw next_draw();

 private:
  struct Candidate {
    int64_t token;
    double weight;
  };

  /// From 0 to 1.
  double next_random();
  void keep_likeliest(std::vector<Candidate>& candidates) const;
  static double total_weight(std::span<const Candidate> candidates);

  float temperature_;
  std::optional<int64_t> top_k_;
  float top_p_;
  float min_p_;
  std::mt19937_64 random_;
};

}  // namespace ferrule
