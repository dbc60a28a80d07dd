#pragma once

#include "graph/builder.h"
#include "ops/contrib/block_quantized.h"

namespace ferrule {

/// The weights of a MatMulNBits.
struct BlockedConstants {
  /// The levels, the scales and the zero points.
  std::vector<Edge*> add_to(Graph& graph) const {
    return {graph.add_constant(levels), graph.add_constant(scales), graph.add_constant(zeros)};
  }

  BlockedMatrix matrix;
  ConstantPtr levels;
  ConstantPtr scales;
  ConstantPtr zeros;
};

/// The same, to be filled in.
class BlockedTensors {
 public:
  explicit BlockedTensors(const BlockedMatrix& matrix);

  /// Each is called once for a place.
  void set_block(int64_t col, int64_t block, float scale, int zero);
  void set_weight(int64_t col, int64_t row, int level) {
    set_level(level_bytes_ + col * matrix_.level_bytes(), row, matrix_.bits, level);
  }

  BlockedConstants constants() const {
    return {matrix_, Constant::of(levels_), Constant::of(scales_), Constant::of(zeros_)};
  }

 private:
  BlockedMatrix matrix_;
  Tensor levels_;
  Tensor scales_;
  Tensor zeros_;
  uint8_t* level_bytes_;
};

/// `a` times the weights.
Edge* blocked_product(const GraphBuilder& build, Edge* a, const BlockedConstants& weights, int64_t accuracy_level = 0);

}  // namespace ferrule
