// Chooses tokens as generation/sampler.h does, without sorting. Each token has a rank, and each of top-k, top-p and the
// draw looks for the rank at which those before it are enough, by bisection.
#pragma once

#include "core/token_draw.h"
#include "cuda/kernels/block.h"

namespace ferrule::cuda {

struct Sample {
  static constexpr int kLanes = 512;
  static constexpr int kMostDraws = 64;

  /// Of the tokens from some rank up.
  struct Tally {
    float weight;
    int32_t count;
    uint64_t lowest;
    uint64_t next;  ///< The highest rank below them.
  };

  /// The tokens that may be drawn. Of two that weigh the same, the first has the higher rank.
  struct Candidates {
    const float* weights;
    int64_t vocabulary;
    bool ranks_by_weight = true;
    float least_weight = 0;

    FERRULE_ON_ANY_DEVICE static uint64_t rank_of(float weight, int64_t token) {
      return uint64_t{bits_of(weight)} << 32 | static_cast<uint32_t>(~token);
    }
    FERRULE_ON_ANY_DEVICE static int64_t token_of(uint64_t rank) { return ~static_cast<uint32_t>(rank); }

    template <class Block>
    FERRULE_ON_ANY_DEVICE Tally tally(const Block& block, uint64_t cut) const {
      const auto of_token = [&](int64_t token) {
        const float weight = weights[token];
        if (weight == 0 || weight < least_weight) return Tally{0, 0, UINT64_MAX, 0};
        const uint64_t rank = rank_of(ranks_by_weight ? weight : 0, token);
        return rank >= cut ? Tally{weight, 1, rank, 0} : Tally{0, 0, UINT64_MAX, rank};
      };
      return block.reduce(vocabulary, Tally{0, 0, UINT64_MAX, 0}, of_token, [](const Tally& a, const Tally& b) {
        return Tally{a.weight + b.weight, a.count + b.count, smaller(a.lowest, b.lowest), larger(a.next, b.next)};
      });
    }

    /// The fewest of `kept` that are enough, or all of them.
    template <class Block, class IsEnough>
    FERRULE_ON_ANY_DEVICE Tally narrow(const Block& block, Tally kept, IsEnough is_enough) const {
      for (uint64_t highest = rank_of(ranks_by_weight ? 1 : 0, 0); kept.lowest < highest;) {
        const Tally fewer = tally(block, kept.lowest + (highest - kept.lowest + 1) / 2);
        if (fewer.count > 0 && is_enough(fewer)) {
          kept = fewer;
        } else {
          highest = fewer.next;
        }
      }
      return kept;
    }
  };

  int64_t draw_count = 0;
  int64_t vocabulary = 0;
  std::array<TokenDraw, kMostDraws> draws;

  FERRULE_ON_ANY_DEVICE int64_t rows() const { return draw_count; }

  template <class Block>
  FERRULE_ON_ANY_DEVICE int64_t choose(const Block& block, const TokenDraw& draw) const {
    float* const logits = draw.logits;
    const float highest = maximum_over(block, vocabulary, [&](int64_t token) { return logits[token]; });
    if (!(fabsf(highest) < kFloatInfinity)) return TokenDraw::kNoToken;
    if (draw.temperature == 0) {
      return block.reduce(
          vocabulary, vocabulary, [&](int64_t token) { return logits[token] == highest ? token : vocabulary; },
          [](int64_t a, int64_t b) { return smaller(a, b); });
    }
    block.for_each(vocabulary, [&](int64_t i) { logits[i] = expf((logits[i] - highest) / draw.temperature); });
    Candidates candidates{logits, vocabulary};
    Tally kept = candidates.tally(block, 0);
    const bool has_top_k = draw.top_k < kept.count;
    if (has_top_k) kept = candidates.narrow(block, kept, [&](const Tally& some) { return some.count >= draw.top_k; });
    if (const float wanted = draw.top_p * kept.weight; draw.top_p < 1)
      kept = candidates.narrow(block, kept, [&](const Tally& some) { return some.weight >= wanted; });
    candidates.ranks_by_weight = has_top_k || draw.top_p < 1;
    candidates.least_weight = draw.min_p;
    kept = candidates.tally(block, candidates.ranks_by_weight ? kept.lowest : 0);
    const float drawn = draw.random * kept.weight;
    return Candidates::token_of(
        candidates.narrow(block, kept, [&](const Tally& some) { return some.weight > drawn; }).lowest);
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t row, const Block& block) const {
    const int64_t token = choose(block, draws[row]);
    block.for_each(1, [&](int64_t) { *draws[row].token = token; });
  }
};

}  // namespace ferrule::cuda
