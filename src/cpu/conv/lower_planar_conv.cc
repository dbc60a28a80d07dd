#include "cpu/conv/lower_planar_conv.h"

#include <algorithm>

#include "cpu/conv/planar_convolution.h"

namespace ferrule::cpu {
namespace {

// The weights are kept in both forms. With so few outputs, the plain one is small beside the padded panels.
constexpr int64_t kMostOutputsOfAGroup = 8;
constexpr int64_t kMostDepthwiseChannels = 2 * kMaxLanes;

double channels_last_cycles(const SimdKernels& simd, const ImageWindow& window, int64_t groups, int64_t inputs,
                            int64_t outputs) {
  const auto pixels = static_cast<double>(window.output_pixels());
  const auto taps = static_cast<double>(window.taps());
  if (groups > 1 && inputs == 1 && outputs == 1)
    return pixels * static_cast<double>(ceil_div(groups, simd.lanes)) * (0.6 * taps + 2);
  // A tile that is one vector wide waits for its additions. Each tap also has its pointers to fetch.
  const double each_input = std::max(0.7, 0.5 * static_cast<double>(ceil_div(outputs, simd.lanes)));
  return pixels * static_cast<double>(groups) * (taps * (each_input * static_cast<double>(inputs) + 0.7) + 4);
}

}  // namespace

PlanarConv::PlanarConv(const SimdKernels& simd, const Node& node, Shape filters)
    : simd_(&simd), node_(&node), filters_(std::move(filters)), groups_(node.attributes.as<ConvAttributes>().groups) {}

std::optional<PlanarConv> PlanarConv::of(const Lowering& lowering, const Conv& conv) {
  const Node& node = GemmView(lowering.group).gemm;
  const std::optional<Shape> shape = node.input(1)->info.static_shape();
  if (!shape || shape->size() > 2 + kMostImageAxes || element_count(*shape) == 0) return std::nullopt;
  PlanarConv planar(lowering.simd, node, *shape);
  const int64_t outputs = (*shape)[0] / planar.groups_;
  const bool fills_vectors =
      outputs == 1 && (*shape)[1] == 1 && planar.groups_ >= kMostDepthwiseChannels && shape->size() > 3;
  if (outputs > kMostOutputsOfAGroup || fills_vectors) return std::nullopt;
  if (conv.packed().data) {
    const Constant& weights = *lowering.group.constant(node.input(1));
    planar.weights_ = lowering.weights.packed(weights, "planar", weights.byte_size(), [&](std::byte* packed) {
      weights.open()(0, {packed, weights.byte_size()});
    });
  }
  return planar;
}

LayoutCosts PlanarConv::layout_costs(const NodeShapes& shapes, int image) const {
  const Shape& shape = shapes.input(image);
  const ImageWindow window = image_window(make_window(node_->attributes, shape, std::span(filters_).subspan(2)), shape);
  if (window.output_pixels() == 0) return LayoutCosts::channels_last_only(shapes, {image});
  const int64_t outputs = filters_[0] / groups_;
  return LayoutCosts::of(LayoutCosts::Role::kChooses, shapes, {image},
                         PlanarConvolution(window, 0, groups_, filters_[1], outputs).cycles(*simd_),
                         channels_last_cycles(*simd_, window, groups_, filters_[1], outputs));
}

View PlanarConv::bind(Binder& binder, const Conv& conv, const View& image) const {
  const auto emit = [&](Sums& sums) {
    const View planes = binder.dense_along(image, image.rank() - 1);
    const View weights = weights_ ? View() : binder.contiguous(binder.input(conv.weights_position()));
    const PlanarConvolution convolution(image_window(conv.window(binder, image.shape), planes), planes.strides[1],
                                        groups_, filters_[1], filters_[0] / groups_);
    sums.work.kernel = "planar conv";
    sums.work.reads.insert(sums.work.reads.end(), {planes, weights});
    sums.work.flops = convolution.flops();
    sums.work.scratch_bytes = convolution.scratch_bytes();
    binder.emit(
        sums.work, [=, &simd = *simd_, fixed = weights_, weights = weights.address, input = planes.address,
                    output = sums.address, stride = sums.row_stride, bound = sums.epilogue](const Frame& frame) {
          convolution.run(
              cores_of(simd, frame),
              {frame.at(input), fixed ? fixed : frame.at(weights), {frame.at(output), stride}, bound.operands(frame)},
              bound.epilogue());
        });
  };
  const SumsLayout layout{conv.layout(binder, image.shape).shape, natural_order(image.rank()),
                          RegisterEpilogue::kNothing};
  return conv.expression().bind_after(binder, layout, emit);
}

}  // namespace ferrule::cpu
