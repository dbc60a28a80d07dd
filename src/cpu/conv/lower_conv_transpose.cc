// ConvTranspose, as one GEMM that gives what each input pixel adds at each tap, and a sum of those for each output.
#include <numeric>

#include "cpu/conv/lower_window.h"
#include "cpu/gemm/lower_gemm.h"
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

// Sums the products, which are [batch][input pixels...][groups][taps...][channels], into channels-last images.
class Overlap {
 public:
  Overlap(const Window& window, int64_t groups, int64_t channels) : groups_(groups), channels_(channels) {
    for (const WindowAxis& axis : window) taps_ *= axis.taps;
    image_stride_ = groups * taps_ * channels;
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
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t row = pixel / axes_[2].size();
      const int64_t layer = row / axes_[1].size();
      const float* const image = products + layer / axes_[0].size() * image_stride_;
      const std::span<const int64_t> deep_taps = axes_[0].at(layer % axes_[0].size());
      const std::span<const int64_t> down_taps = axes_[1].at(row % axes_[1].size());
      for (int64_t col = pixel % axes_[2].size(); col < axes_[2].size() && pixel < pixels.end; ++col, ++pixel) {
        int64_t count = 0;
        for (const int64_t deep : deep_taps) {
          for (const int64_t down : down_taps) {
            for (const int64_t across : axes_[2].at(col)) terms[count++] = image + deep + down + across;
          }
        }
        sum_terms(simd, terms, count, output.data + pixel * output.stride);
      }
    }
  }

 private:
  void sum_terms(const SimdKernels& simd, const float** terms, int64_t count, float* sums) const {
    for (int64_t group = 0; group < groups_; ++group, sums += channels_) {
      for (int64_t i = 0; group > 0 && i < count; ++i) terms[i] += taps_ * channels_;
      if (channels_ > 1) {
        simd.reduce_scattered(Reduction::kSum, terms, count, channels_, 1, sums);
      } else {
        *sums = std::accumulate(terms, terms + count, 0.0F, [](float sum, const float* term) { return sum + *term; });
      }
    }
  }

  int64_t groups_;
  int64_t channels_;  // Of one group.
  int64_t taps_ = 1;
  int64_t image_stride_;
  std::vector<Contributions> axes_;
};

class ConvTransposeKernel final : public Kernel {
 public:
  /// Without `constant` filters, each run packs them.
  ConvTransposeKernel(const Lowering& lowering, CpuExpression expression, const Shape& shape, const Constant* constant)
      : simd_(lowering.simd),
        attributes_(lowering.group.first().attributes),
        expression_(std::move(expression)),
        image_(lowering.group.position(lowering.group.first().input(0))),
        weights_(lowering.group.position(lowering.group.first().input(1))),
        groups_(attributes_.as<ConvAttributes>().groups),
        inputs_(shape[0] / groups_),
        cols_(size_between(shape, 1, shape.size())),
        is_depthwise_(groups_ > 1 && inputs_ == 1 && shape[1] == 1) {
    if (is_depthwise_ || constant == nullptr) return;
    packed_ = pack_constant(lowering, *constant, {.depth = inputs_, .cols = cols_, .taps = cols_ / shape[1]});
  }

  bool has_packed(size_t input) const override { return packed_.data && std::cmp_equal(input, weights_); }

  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return LayoutCosts::channels_last_only(shapes, {image_});
  }

  bool bind(Binder& binder) const override {
    const View image = binder.dense_along(binder.input(image_), 1);
    const Shape& filters = binder.input(weights_).shape;
    const Window window = make_transposed_window(attributes_, image.shape, std::span(filters).subspan(2));
    const int64_t channels = groups_ * filters[1];
    Shape shape{image.shape[0], channels};
    for (const WindowAxis& axis : window) shape.push_back(axis.input);
    const Axes order = channels_last(shape.size());

    const Overlap overlap = is_depthwise_ ? Overlap(window, 1, channels) : Overlap(window, groups_, filters[1]);
    const View pixels = image.permuted(order);
    const View products =
        !is_depthwise_ || image.size() == 0 ? emit_products(binder, pixels) : emit_depthwise_products(binder, pixels);

    const auto emit = [&](Sums& sums) {
      sums.work.kernel = "overlap and add";
      sums.work.reads.push_back(products);
      sums.work.scratch_bytes = static_cast<size_t>(overlap.taps()) * sizeof(float*);
      binder.emit(sums.work, [=, &simd = simd_, count = element_count(shape) / channels, from = products.address,
                              to = sums.address, stride = sums.row_stride, bound = sums.epilogue](const Frame& frame) {
        const Cores cores = cores_of(simd, frame);
        const Operands operands = bound.operands(frame);
        const int64_t parts = ceil_div(count, grain_for(channels));
        cores.threads.for_each(parts, [&](int64_t part, int worker) {
          const Range range = part_of(count, parts, part);
          overlap.sum_pixels(simd, frame.at(from), range, {frame.at(to), stride}, cores.scratch<const float*>(worker));
          bound.epilogue().finish(simd, operands.from(range.begin, 0), range.size(), channels,
                                  {frame.at(to) + range.begin * stride, stride});
        });
      });
    };
    binder.set_output(0, expression_.bind_after(binder, {shape, order, RegisterEpilogue::kNothing}, emit));
    return true;
  }

 private:
  View emit_products(Binder& binder, const View& pixels) const {
    View products = binder.allocate(DataType::kFloat32, {pixels.size() / pixels.shape.back(), groups_ * cols_}, {0, 1});
    if (pixels.size() == 0) return products;
    PackedWeights weights{packed_};
    if (!packed_.data) {
      const View& filters = binder.input(weights_);
      const View matrices = binder.reshaped(filters.permuted(channels_last(filters.rank())), {groups_, inputs_, cols_});
      weights = emit_packing(binder, simd_, matrices);
    }
    for (int64_t group = 0; group < groups_; ++group) {
      Sums sums = Sums::plain(products.sliced(1, group * cols_, cols_));
      emit_gemm(binder, simd_, pixels.sliced(pixels.rank() - 1, group * inputs_, inputs_), weights.item(group), sums);
    }
    return products;
  }

  // With one channel in each group there is nothing to sum, and the channels make better vectors than the taps.
  View emit_depthwise_products(Binder& binder, const View& pixels) const {
    const Shape shape{pixels.size() / groups_, cols_, groups_};
    const View taps = binder.contiguous(binder.reshaped(binder.input(weights_), {groups_, cols_}).permuted({1, 0}));
    return emit_multiply(binder, simd_, binder.reshaped(pixels, {shape[0], 1, groups_}), taps, shape, natural_order(3));
  }

  const SimdKernels& simd_;
  const Attributes& attributes_;
  CpuExpression expression_;
  int image_;
  int weights_;
  int64_t groups_;
  int64_t inputs_;  // Of one group.
  int64_t cols_;    // The taps and outputs of one group.
  bool is_depthwise_;
  PackedMatrix packed_;
};

}  // namespace

std::unique_ptr<Kernel> lower_conv_transpose(const Lowering& lowering) {
  const NodeGroup& group = lowering.group;
  const Node& node = group.first();
  const std::optional<Shape> shape = node.input(1)->info.static_shape();
  const int64_t groups = node.attributes.as<ConvAttributes>().groups;
  std::optional<CpuExpression> expression = gemm_expression(lowering, GemmView(group));
  if (!expression || !shape || element_count(*shape) == 0 || shape->size() > 2 + kMostImageAxes || shape->size() < 3 ||
      (*shape)[0] % groups != 0) {
    return nullptr;
  }
  const bool is_read_as_it_is =
      node.input(0) == node.input(1) || expression->reads_input(group.position(node.input(1)));
  return std::make_unique<ConvTransposeKernel>(lowering, *std::move(expression), *shape,
                                               is_read_as_it_is ? nullptr : group.constant(node.input(1)));
}

}  // namespace ferrule::cpu
