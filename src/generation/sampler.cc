#include "generation/sampler.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "core/os/cpu_info.h"
#include "cpu/common/simd_kernels.h"

namespace ferrule {

// It is odd and far from small numbers, so neighbouring seeds share no samples.
constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

Sampler::Sampler(const GenerationOptions& options, int64_t sample)
    : temperature_(options.temperature.value_or(options.top_k || options.top_p || options.min_p ? 1 : 0)),
      top_k_(options.top_k),
      top_p_(options.top_p.value_or(1)),
      min_p_(options.min_p.value_or(0)),
      random_(options.seed ? *options.seed + static_cast<uint64_t>(sample) * kSeedStep : std::random_device()()) {
  check(temperature_ >= 0 && std::isfinite(temperature_), "the temperature must be 0 or more, not {}", temperature_);
  check(top_k_.value_or(1) >= 1, "top_k must be 1 or more, not {}", top_k_.value_or(1));
  check(top_p_ > 0 && top_p_ <= 1, "top_p must be above 0 and at most 1, not {}", top_p_);
  check(min_p_ >= 0 && min_p_ <= 1, "min_p must be from 0 to 1, not {}", min_p_);
}

int64_t Sampler::choose(std::span<const float> logits) {
  const float highest =
      cpu::simd_kernels(selected_isa()).reduce_row(cpu::Reduction::kMax, logits.data(), std::ssize(logits));
  check(std::isfinite(highest), "no token can be chosen: the highest logit is {}", highest);
  if (temperature_ == 0) return std::ranges::find(logits, highest) - logits.begin();

  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    const float weight = std::exp((logits[token] - highest) / temperature_);
    if (weight > 0) candidates.push_back({token, weight});
  }
  keep_likeliest(candidates);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < min_p_; });
  double left = next_random() * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return candidates.back().token;
}

TokenDraw Sampler::next_draw() {
  return {temperature_, top_p_, min_p_, draws() ? static_cast<float>(next_random()) : 0, top_k_.value_or(INT64_MAX)};
}

double Sampler::next_random() { return std::ldexp(static_cast<double>(random_() >> 11), -53); }

double Sampler::total_weight(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

void Sampler::keep_likeliest(std::vector<Candidate>& candidates) const {
  const auto is_likelier = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
  };
  if (top_k_ && *top_k_ < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + *top_k_, is_likelier);
    candidates.resize(*top_k_);
  }
  if (top_p_ == 1) return;
  // Those below this weigh less, all together, than what is cut off, so they need not be sorted.
  const double total = total_weight(candidates);
  const double least = (1 - double{top_p_}) * total / static_cast<double>(candidates.size() + 1);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::sort(candidates, is_likelier);
  size_t count = 0;
  for (double sum = 0; count < candidates.size() && sum < top_p_ * total; ++count) sum += candidates[count].weight;
  candidates.resize(count);
}

}  // namespace ferrule
