// A 1×1 convolution of an image whose channels are scaled. A large image is left as it is, and the weights are scaled.
#include "cpu/conv/lower_conv.h"
#include "ops/broadcast.h"

namespace ferrule::cpu {
namespace {

// The weights have short rows and every thread must fetch the scaled ones, so they should be this much the smaller.
constexpr int64_t kLeastPixelsPerOutput = 4;

class GatedKernel final : public Kernel {
 public:
  GatedKernel(const Lowering& lowering, Conv conv) : simd_(lowering.simd), conv_(std::move(conv)) {
    conv_.pack(lowering);
  }

  bool has_packed(size_t input) const override { return std::cmp_equal(input, conv_.weights_position()); }

  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return LayoutCosts::channels_last_only(shapes, {0, 1});
  }

  bool bind(Binder& binder) const override {
    const Shape shape =
        exact_shape({.type = DataType::kFloat32,
                     .shape = broadcast(to_dims(binder.input(0).shape), to_dims(binder.input(1).shape))});
    const bool gate_is_first = binder.input(1).shape == shape;
    const View& gate = binder.input(gate_is_first ? 0 : 1);
    const View& image = binder.input(gate_is_first ? 1 : 0);
    const int64_t outputs = binder.input(conv_.weights_position()).shape[0];
    const PackedMatrix& packed = conv_.packed();
    if (packed.kernel->right->type != WeightType::kFloat32 || image.shape != shape ||
        gate.shape != Shape{1, shape[1], 1, 1} || shape[0] * shape[2] * shape[3] < kLeastPixelsPerOutput * outputs) {
      const View scaled = element_count(shape) == 0
                              ? binder.allocate(image.type, shape, channels_last(4))
                              : emit_multiply(binder, simd_, image, gate, shape, channels_last(4));
      binder.set_output(0, conv_.bind(binder, scaled, /*is_output=*/true));
      return true;
    }
    const auto [first, width] = panel_columns_from(packed, 0);
    const Shape panels{packed.panel_count(), packed.depth, width};
    const View weights = binder.constant(Tensor::borrow(DataType::kFloat32, panels, first.data));
    const View scaled =
        emit_multiply(binder, simd_, weights, binder.reshaped(gate, {shape[1], 1}), panels, natural_order(3));
    binder.set_output(0, conv_.bind(binder, image, /*is_output=*/true, scaled.address));
    return true;
  }

 private:
  const SimdKernels& simd_;
  Conv conv_;
};

}  // namespace

std::unique_ptr<Kernel> lower_gated(const Lowering& lowering) {
  const GemmView projection = GatedView(lowering.group).projection;
  std::optional<CpuExpression> expression = gemm_expression(lowering, projection);
  if (!expression || expression->reads_input(lowering.group.position(projection.gemm.input(1)))) return nullptr;
  return std::make_unique<GatedKernel>(lowering, Conv(lowering, projection.gemm, *std::move(expression)));
}

}  // namespace ferrule::cpu
