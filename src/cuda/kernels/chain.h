// What the source of a compiled elementwise chain is made of: see cuda/chain_source.h. NVRTC compiles this header.
#pragma once

#include "cuda/kernels/scalar.h"

namespace ferrule::cuda {

inline constexpr int kMaxAxes = 8;
inline constexpr int kMaxTerms = 28;
inline constexpr int kMaxOperands = 16;

/// All that differs between the launches of one source.
struct ChainArguments {
  struct Operand {
    void* data;
    int64_t steps[kMaxAxes];
  };

  int64_t count;
  int64_t sizes[kMaxAxes];  ///< The first axis moves fastest.
  Operand result;
  Operand operands[kMaxOperands];
  float alphas[kMaxTerms];
  float betas[kMaxTerms];
};

template <class Index, int kRank>
class ChainPosition {
 public:
  FERRULE_ON_ANY_DEVICE ChainPosition(const ChainArguments& arguments, Index index) {
    for (int axis = 0; axis < kRank; ++axis) {
      const auto size = static_cast<Index>(arguments.sizes[axis]);
      const Index rest = axis + 1 < kRank ? index / size : 0;
      indices_[axis] = index - rest * size;
      index = rest;
    }
  }

  template <class T>
  FERRULE_ON_ANY_DEVICE T& in(const ChainArguments::Operand& operand) const {
    Index offset = 0;
    for (int axis = 0; axis < kRank; ++axis) offset += indices_[axis] * static_cast<Index>(operand.steps[axis]);
    return static_cast<T*>(operand.data)[offset];
  }

 private:
  Index indices_[kRank];
};

inline constexpr int kChainLanes = 256;
inline constexpr int kChainUnroll = 4;
inline constexpr int kChainBlockElements = kChainLanes * kChainUnroll;

/// One thread's elements of a block. All are loaded before any is stored, so that their loads are in flight together.
template <class Chain>
FERRULE_ON_ANY_DEVICE void run_chain(const ChainArguments& arguments, int64_t block, int lane) {
  using Index = typename Chain::Index;
  const int64_t first = block * kChainBlockElements + lane;
  const auto index_of = [first](int i) { return first + int64_t{i} * kChainLanes; };
  const auto position_of = [&](int i) { return typename Chain::Position(arguments, static_cast<Index>(index_of(i))); };
  float values[kChainUnroll] = {};
  FERRULE_UNROLL
  for (int i = 0; i < kChainUnroll; ++i) {
    if (index_of(i) < arguments.count) values[i] = Chain::evaluate(arguments, position_of(i));
  }
  FERRULE_UNROLL
  for (int i = 0; i < kChainUnroll; ++i) {
    if (index_of(i) < arguments.count)
      assign(position_of(i).template in<typename Chain::Result>(arguments.result), values[i]);
  }
}

}  // namespace ferrule::cuda
