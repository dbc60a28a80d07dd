#pragma once

#include "graph/builder.h"
#include "ops/contrib/block_quantized.h"

namespace ferrule {

/// The weights of a MatMulNBits.
struct BlockQuantizedConstants {
  /// The quantized values, the scales and the zero points.
  std::vector<Edge*> add_to(Graph& graph) const {
    return {graph.add_constant(quants), graph.add_constant(scales), graph.add_constant(zeros)};
  }

  BlockQuantizedMatrix matrix;
  ConstantPtr quants;
  ConstantPtr scales;
  ConstantPtr zeros;
};

/// The same, to be filled in.
class BlockQuantizedTensors {
 public:
  explicit BlockQuantizedTensors(const BlockQuantizedMatrix& matrix);

  /// Each is called once for a place.
  void set_block(int64_t col, int64_t block, float scale, int zero);
  void set_weight(int64_t col, int64_t row, int quant) {
    set_quant(quant_bytes_ + col * matrix_.quant_bytes(), row, matrix_.bits, quant);
  }

  BlockQuantizedConstants constants() const {
    return {matrix_, Constant::of(quants_), Constant::of(scales_), Constant::of(zeros_)};
  }

 private:
  BlockQuantizedMatrix matrix_;
  Tensor quants_;
  Tensor scales_;
  Tensor zeros_;
  uint8_t* quant_bytes_;
};

/// `a` times the weights.
Edge* block_quantized_gemm(const GraphBuilder& build, Edge* a, const BlockQuantizedConstants& weights,
                           int64_t accuracy_level = 0);

}  // namespace ferrule
