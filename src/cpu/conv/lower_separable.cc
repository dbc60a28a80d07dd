#include "cpu/conv/separable.h"

#include <algorithm>

#include "cpu/conv/lower_conv.h"

namespace ferrule::cpu {
namespace {

class SeparableKernel final : public Kernel {
 public:
  SeparableKernel(const Lowering& lowering, std::vector<Conv> convs, bool has_expansion)
      : simd_(lowering.simd),
        convs_(std::move(convs)),
        workspace_limit_(lowering.options.workspace_limit),
        has_expansion_(has_expansion) {
    for (Conv& conv : convs_) conv.pack(lowering);
  }

  bool has_packed(size_t input) const override {
    return std::ranges::any_of(convs_,
                               [&](const Conv& conv) { return std::cmp_equal(input, conv.weights_position()); });
  }

  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return LayoutCosts::channels_last_only(shapes, {0});
  }

  bool bind(Binder& binder) const override {
    View image = binder.dense_along(binder.input(0), 1);
    if (image.size() > 0 && bind_together(binder, image)) return true;
    for (const Conv& conv : convs_) image = conv.bind(binder, image, /*is_output=*/&conv == &convs_.back());
    binder.set_output(0, image);
    return true;
  }

 private:
  bool bind_together(Binder& binder, const View& image) const {
    const size_t depthwise = has_expansion_ ? 1 : 0;
    Work work{.kernel = "separable"};
    std::vector<BoundEpilogue> epilogues;
    std::vector<Shape> shapes{image.shape};
    for (const Conv& conv : convs_) {
      const SumsLayout layout = conv.layout(binder, shapes.back());
      if (&conv == &convs_.back() && layout.shape != binder.output().shape) return false;
      work.overwritable.clear();  // Only the last stage writes the output.
      std::optional<BoundEpilogue> bound = conv.expression().as_epilogue(binder, layout, work);
      if (!bound) return false;
      epilogues.push_back(*std::move(bound));
      shapes.push_back(layout.shape);
    }
    std::array<SeparableConvolution::Stage, 3> weights;
    // Each GEMM takes the kernel that it would by itself, since the threads have a say in whether they run together.
    for (size_t i = 0; i < convs_.size(); ++i) {
      const int64_t pixels = element_count(shapes[i]) / shapes[i][1];
      weights.at(i + 1 - depthwise).weights =
          i == depthwise ? convs_[i].packed() : with_cheapest_kernel(simd_, convs_[i].packed(), pixels);
    }
    const SeparableConvolution convolution(image_window(convs_[depthwise].window(binder, shapes[depthwise]), image),
                                           {.inputs = has_expansion_ ? image.shape[1] : 0,
                                            .wide = shapes[depthwise][1],
                                            .outputs = depthwise + 1 < convs_.size() ? shapes.back()[1] : 0},
                                           {weights[0], weights[1], weights[2]}, binder.threads());
    // One after another, the convolutions would hold the whole of each image between them.
    size_t between_bytes = 0;
    for (size_t i = 1; i < convs_.size(); ++i) between_bytes += element_count(shapes[i]) * sizeof(float);
    if (!convolution.is_worthwhile(binder.threads()) ||
        convolution.scratch_bytes() * binder.threads() > std::max(workspace_limit_, between_bytes))
      return false;

    const Axes order = channels_last(image.rank());
    const View output = binder.allocate_output_rows(order);
    work.reads.push_back(image);
    work.writes = {output};
    work.flops = convolution.flops();
    work.scratch_bytes = convolution.scratch_bytes();
    binder.emit(work, [=, this, from = image.address, to = output.address,
                       stride = output.row_stride(order)](const Frame& frame) {
      std::array stages = weights;
      for (size_t i = 0; i < convs_.size(); ++i) {
        SeparableConvolution::Stage& stage = stages.at(i + 1 - depthwise);
        stage = {stage.weights, &epilogues[i].epilogue(), epilogues[i].operands(frame)};
      }
      convolution.run(cores_of(simd_, frame), frame.at(from), {stages[0], stages[1], stages[2]},
                      {frame.at(to), stride});
    });
    return true;
  }

  const SimdKernels& simd_;
  std::vector<Conv> convs_;
  size_t workspace_limit_;
  bool has_expansion_;
};

}  // namespace

std::unique_ptr<Kernel> lower_separable(const Lowering& lowering) {
  const SeparableView block(lowering.group);
  std::vector<Conv> convs;
  for (const GemmView& parts : block.convolutions) {
    std::optional<CpuExpression> expression = gemm_expression(lowering, parts);
    if (!expression) return nullptr;
    convs.emplace_back(lowering, parts.gemm, *std::move(expression));
  }
  for (const Conv& conv : convs) {
    const auto reads_weights = [&](const Conv& other) {
      return other.expression().reads_input(conv.weights_position());
    };
    if (conv.weights_position() == 0 || std::ranges::any_of(convs, reads_weights)) return nullptr;
  }
  return std::make_unique<SeparableKernel>(lowering, std::move(convs), block.has_expansion);
}

}  // namespace ferrule::cpu
