// ConvTranspose, as one product that gives what each input pixel adds at each tap, and a sum of those for each output.
#include "cpu/image_window.h"
#include "cpu/kernels/packing.h"
#include "cpu/matrix_product.h"
#include "ops/transposed_window.h"

namespace ferrule::cpu {
namespace {

// The taps of one axis that reach an output position, as offsets into the products.
class Contributions {
 public:
  Contributions(const WindowAxis& axis, int64_t pixel_stride, int64_t tap_stride) {
    for (int64_t position = 0; position < axis.input; ++position) {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        const int64_t distance = position + axis.pad_begin - tap * axis.dilation;
        if (distance < 0 || distance % axis.stride != 0 || distance / axis.stride >= axis.output) continue;
        offsets_.push_back(distance / axis.stride * pixel_stride + tap * tap_stride);
      }
      starts_.push_back(offsets_.size());
    }
  }

  int64_t size() const { return std::ssize(starts_) - 1; }
  std::span<const int64_t> at(int64_t position) const {
    return std::span(offsets_).subspan(starts_[position], starts_[position + 1] - starts_[position]);
  }

 private:
  std::vector<size_t> starts_{0};
  std::vector<int64_t> offsets_;
};

// Sums the products, which are [batch][input pixels...][taps...][channels], into channels-last images.
class Overlap {
 public:
  Overlap(const Window& window, int64_t channels) : channels_(channels) {
    for (const WindowAxis& axis : window) taps_ *= axis.taps;
    image_stride_ = taps_ * channels;
    int64_t tap_stride = channels;
    for (size_t i = 1; i <= kMostImageAxes; ++i) {
      const WindowAxis axis = i <= window.size() ? window[window.size() - i] : WindowAxis();
      axes_.emplace(axes_.begin(), axis, image_stride_, tap_stride);
      image_stride_ *= axis.output;
      tap_stride *= axis.taps;
    }
  }

  int64_t taps() const { return taps_; }

  void sum_pixels(const SimdKernels& simd, const float* products, Range pixels, MutableRows output,
                  const float** terms) const {
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      const int64_t row = pixel / axes_[2].size();
      const int64_t layer = row / axes_[1].size();
      const float* const image = products + layer / axes_[0].size() * image_stride_;
      int64_t count = 0;
      for (const int64_t deep : axes_[0].at(layer % axes_[0].size())) {
        for (const int64_t down : axes_[1].at(row % axes_[1].size())) {
          for (const int64_t across : axes_[2].at(pixel % axes_[2].size()))
            terms[count++] = image + deep + down + across;
        }
      }
      simd.reduce_scattered(Reduction::kSum, terms, count, channels_, 1, output.data + pixel * output.stride);
    }
  }

 private:
  int64_t channels_;
  int64_t taps_ = 1;
  int64_t image_stride_;
  std::vector<Contributions> axes_;
};

class ConvTransposeKernel final : public Kernel {
 public:
  ConvTransposeKernel(const Lowering& lowering, Expression expression, const Constant& filters)
      : simd_(lowering.simd),
        attributes_(lowering.group.first().attributes),
        expression_(std::move(expression)),
        image_(lowering.group.position(lowering.group.first().input(0))),
        weights_(lowering.group.position(lowering.group.first().input(1))) {
    const int64_t inputs = filters.shape()[0];
    const int64_t outputs = filters.shape()[1];
    const int64_t cols = element_count(filters.shape()) / inputs;
    packed_ =
        lowering.weights.packed(filters, "transposed filters", packed_size(simd_, inputs, cols), [&](float* packed) {
          const Tensor values = filters.load();
          std::vector<float> row(cols);
          for (int64_t input = 0; input < inputs; ++input) {
            simd_.transpose({&values.values<float>()[input * cols], cols / outputs}, outputs, cols / outputs,
                            {row.data(), outputs});
            pack_rows(simd_, {row.data(), cols, 1}, 1, cols, packed + input * simd_.panel_width,
                      inputs * simd_.panel_width);
          }
        });
  }

  bool has_packed(size_t input) const override { return std::cmp_equal(input, weights_); }

  bool bind(Binder& binder) const override {
    const View image = binder.dense_along(binder.input(image_), 1);
    const Shape& filters = binder.input(weights_).shape;
    const Window window = make_transposed_window(attributes_, image.shape, std::span(filters).subspan(2));
    const int64_t channels = filters[1];
    Shape shape{image.shape[0], channels};
    for (const WindowAxis& axis : window) shape.push_back(axis.input);
    const Axes order = channels_last(shape.size());

    const Overlap overlap(window, channels);
    const int64_t cols = overlap.taps() * channels;
    Sums products = Sums::plain(binder, {image.size() / filters[0], cols});
    if (image.size() > 0) emit_product(binder, simd_, image.permuted(order), {packed_}, cols, products);

    const auto emit = [&](Sums& sums) {
      sums.work.kernel = "overlap and add";
      sums.work.reads.push_back(products.work.writes[0]);
      sums.work.scratch_bytes = static_cast<size_t>(overlap.taps()) * sizeof(float*);
      binder.emit(sums.work, [=, &simd = simd_, pixels = element_count(shape) / channels, from = products.address,
                              to = sums.address, stride = sums.row_stride, ending = sums.epilogue](const Frame& frame) {
        const Cores cores = cores_of(simd, frame);
        const Operands operands = ending.operands(frame);
        const int64_t parts = ceil_div(pixels, grain_for(channels));
        cores.threads.for_each(parts, [&](int64_t part, int seat) {
          const Range range = part_of(pixels, parts, part);
          overlap.sum_pixels(simd, frame.at(from), range, {frame.at(to), stride}, cores.scratch<const float*>(seat));
          ending.epilogue().finish(simd, operands.from(range.begin, 0), range.size(), channels,
                                   {frame.at(to) + range.begin * stride, stride});
        });
      });
    };
    binder.set_output(0, expression_.bind_after(binder, {shape, order, Epilogue::Registers::kNothing}, emit));
    return true;
  }

 private:
  const SimdKernels& simd_;
  const Attributes& attributes_;
  Expression expression_;
  int image_;
  int weights_;
  const float* packed_;
};

}  // namespace

std::unique_ptr<Kernel> lower_conv_transpose(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const Node& node = group.first();
  const Constant* const filters = group.constant(node.input(1));
  std::optional<Expression> expression = convolution_expression(lowering, group.nodes());
  if (!expression || !filters || filters->byte_size() == 0 || filters->shape().size() > 2 + kMostImageAxes ||
      node.attributes.integer("group", 1) != 1 || node.input(0) == node.input(1) ||
      expression->reads_input(group.position(node.input(1)))) {
    return nullptr;
  }
  return std::make_unique<ConvTransposeKernel>(lowering, *std::move(expression), *filters);
}

}  // namespace ferrule::cpu
