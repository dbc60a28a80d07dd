#include "cpu/conv/lower_conv.h"
#include "cpu/conv/lower_planar_conv.h"

#include <algorithm>

namespace ferrule::cpu {
namespace {

using Method = ConvFilters::Method;

// With fewer channels than this, a tap is too short a run to be worth a pointer.
constexpr int64_t kFewChannels = 12;
// Winograd's weights would lose too much by being narrowed, and take eight times the memory of 16-bit ones. So where
// weights are narrow, it is only for small layers.
constexpr int64_t kMostWideWeights = 600 << 10;

bool has_fast_kernel(const Shape& filters) {
  return filters.size() > 2 && filters.size() <= 2 + kMostImageAxes && element_count(filters) > 0;
}

// The window that a convolution is likely to have. Where a size is open, wide layers are taken to be late ones, on
// small images, and dilated ones to have room for their filters.
ImageWindow likely_window(const Node& conv, const Shape& filters) {
  const auto given = conv.attributes.as<ConvAttributes>();
  const size_t rank = filters.size() - 2;
  const int64_t channels = std::max(filters[0], filters[1]);
  Window window(rank);
  for (size_t i = 0; i < rank; ++i) {
    const auto positive = [&](std::span<const int64_t> list) {
      return i < list.size() ? std::max<int64_t>(list[i], 1) : 1;
    };
    WindowAxis& axis =
        window[i] = {.taps = filters[2 + i], .stride = positive(given.strides), .dilation = positive(given.dilations)};
    const int64_t usual = rank == 1 ? 32768 / channels : std::max<int64_t>(8, 4096 / channels);
    const Dim known = conv.output()->info.dim(static_cast<int64_t>(2 + i));
    axis.output = known.is_constant() ? known.value() : std::max(usual, std::min<int64_t>(12 * axis.dilation - 12, 48));
    axis.pad_begin = given.has_pads() || given.pads_to_same() ? axis.taps / 2 * axis.dilation : 0;
  }
  return image_window(window, Shape(filters.size(), 1));
}

std::optional<WinogradFilters> winograd_filters(const Lowering& lowering, const Node& conv, const Shape& filters) {
  if (!lowering.options.allow_winograd || conv.needs_exact_sums || !has_fast_kernel(filters) ||
      conv.attributes.as<ConvAttributes>().groups != 1)
    return std::nullopt;
  const std::optional<WinogradFilters> best =
      WinogradFilters::best_for(lowering.simd, likely_window(conv, filters), filters[1], filters[0],
                                lowering.group.constant(conv.input(1)) ? lowering.accuracy : Accuracy::kFloat32);
  if (!best) return best;
  const CpuOptions& options = lowering.options;
  const Constant* const weights = lowering.group.constant(conv.input(1));
  const bool is_narrow = options.mixed_precision || (weights && weights->narrow_source());
  if (is_narrow && float_count(best->weights_layout(lowering.simd)) > kMostWideWeights) return std::nullopt;
  const bool fits =
      WinogradConvolution::most_workspace(lowering.simd, *best, options.threads) <= options.workspace_limit;
  return fits ? best : std::nullopt;
}

// A channels-last copy in which the last axis has its padding written out.
View with_padded_rows(Binder& binder, const View& image, const WindowAxis& across) {
  const size_t last = image.rank() - 1;
  const Axes order = channels_last(image.rank());
  if (across.pad_begin + across.pad_end == 0) return binder.in_order(image, order);
  Shape shape = image.shape;
  shape[last] += across.pad_begin + across.pad_end;
  View padded = binder.allocate(image.type, shape, order);
  binder.copy(image, padded.sliced(last, across.pad_begin, across.input));
  const View before = padded.sliced(last, 0, across.pad_begin);
  const View after = padded.sliced(last, across.pad_begin + across.input, across.pad_end);
  binder.emit({.kernel = "pad", .writes = {before, after}},
              [across, channels = shape[1], size = padded.size(), target = padded.address](const Frame& frame) {
                for (float *row = frame.at(target), *const end = row + size; row < end;) {
                  row = std::fill_n(row, across.pad_begin * channels, 0.0F) + across.input * channels;
                  row = std::fill_n(row, across.pad_end * channels, 0.0F);
                }
              });
  return padded;
}

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Lowering& lowering, CpuExpression expression)
      : conv_(lowering, lowering.group.first(), std::move(expression)),
        image_(lowering.group.position(lowering.group.first().input(0))) {
    if (image_ != conv_.weights_position() && !conv_.expression().reads_input(conv_.weights_position()))
      conv_.pack(lowering);
    planar_ = PlanarConv::of(lowering, conv_);
  }

  std::optional<LayoutCosts> layout_costs(const NodeShapes& shapes) const override {
    return planar_ ? planar_->layout_costs(shapes, image_) : LayoutCosts::channels_last_only(shapes, {image_});
  }

  bool has_packed(size_t input) const override {
    return conv_.packed().data && std::cmp_equal(input, conv_.weights_position());
  }

  bool bind(Binder& binder) const override {
    if (!has_fast_kernel(binder.input(conv_.weights_position()).shape)) return false;
    const View& image = binder.input(image_);
    const bool is_planar = planar_ && binder.layout() == ChannelLayout::kChannelsFirst;
    binder.set_output(0,
                      is_planar ? planar_->bind(binder, conv_, image) : conv_.bind(binder, image, /*is_output=*/true));
    return true;
  }

 private:
  Conv conv_;
  int image_;
  std::optional<PlanarConv> planar_;
};

}  // namespace

Conv::Conv(const Lowering& lowering, const Node& node, CpuExpression expression)
    : simd_(&lowering.simd),
      node_(&node),
      expression_(std::move(expression)),
      weights_(lowering.group.position(node.input(1))) {}

void Conv::pack(const Lowering& lowering) {
  const Constant* const constant = lowering.group.constant(node_->input(1));
  const int64_t groups = node_->attributes.as<ConvAttributes>().groups;
  if (!constant) return choose_method_for_changing_weights(lowering);
  if (!has_fast_kernel(constant->shape()) || constant->shape()[0] % groups != 0) return;
  const ConvFilters& filters =
      filters_.emplace(*simd_, constant->shape(), groups, winograd_filters(lowering, *node_, constant->shape()));
  if (filters.method() == Method::kGemm) {
    const int64_t taps = size_between(constant->shape(), 2, constant->shape().size());
    const StoredMatrices stored{filters.inputs() * taps, filters.outputs(), /*transposed=*/true, taps};
    if (constant_layout(lowering, *constant, stored).kernel != filters.layout().kernel) {
      packed_ = pack_constant(lowering, *constant, stored);
      return;
    }
  }
  const auto pack = [&](std::byte* packed) {
    const Buffer spare(static_cast<size_t>(filters.spare_floats()) * sizeof(float));
    const Constant::Reader reader = constant->open();
    const auto read = [&](int64_t first, int64_t count, float* room) {
      read_floats(reader, first, {room, static_cast<size_t>(count)});
      return room;
    };
    filters.pack(*simd_, read, reinterpret_cast<float*>(packed), reinterpret_cast<float*>(spare.data()));
  };
  const int64_t bytes = checked_multiply(filters.packed_floats(), sizeof(float));
  packed_ = filters.layout().at(lowering.weights.packed(*constant, filters.form(), bytes, pack));
  packed_.accuracy = lowering.accuracy;
}

void Conv::choose_method_for_changing_weights(const Lowering& lowering) {
  // Each run transforms the weights anew, which takes about as long as convolving some hundred pixels.
  constexpr int64_t kPixelsThatRepay = 1024;
  const std::optional<Shape> weights = node_->input(1)->info.static_shape();
  const std::optional<Shape> output = node_->output()->info.static_shape();
  if (!weights || !output || element_count(*weights) == 0 || element_count(*output) < kPixelsThatRepay * (*weights)[0])
    return;
  if (const auto winograd = winograd_filters(lowering, *node_, *weights))
    filters_.emplace(*simd_, *weights, 1, winograd);
}

ConvFilters Conv::filters(const Binder& binder) const {
  return filters_ ? *filters_
                  : ConvFilters(*simd_, binder.input(weights_).shape, node_->attributes.as<ConvAttributes>().groups);
}

Window Conv::window(const Binder& binder, const Shape& image) const {
  return make_window(node_->attributes, image, std::span(binder.input(weights_).shape).subspan(2));
}

SumsLayout Conv::layout(const Binder& binder, const Shape& image) const {
  Shape shape{image[0], binder.input(weights_).shape[0]};
  for (const WindowAxis& axis : window(binder, image)) shape.push_back(axis.output);
  const bool is_gemm = filters(binder).method() == Method::kGemm;
  return {shape, channels_last(shape.size()), is_gemm ? RegisterEpilogue::kScaleAndAddends : RegisterEpilogue::kBias};
}

View Conv::bind(Binder& binder, const View& image, bool is_output, std::optional<Address> substitute) const {
  const ConvFilters kind = filters(binder);
  if (!packed_.data) substitute = emit_filter_packing(binder, kind);
  const PackedWeights weights = substitute ? PackedWeights{kind.layout(), *substitute} : PackedWeights{packed_};
  const Window sliding = window(binder, image.shape);
  const SumsLayout sums_layout = layout(binder, image.shape);
  const auto emit = [&](Sums& sums) {
    sums.work.weight_bytes = kind.method() == Method::kDepthwise ? kind.packed_floats() * int64_t{sizeof(float)}
                                                                 : kind.groups() * weights.matrix.byte_size();
    if (kind.method() != Method::kGemm || kind.groups() > 1 || !is_one_by_one(sliding)) {
      return emit_windowed(binder, image, kind, weights, sliding, sums);
    }
    emit_gemm(binder, *simd_, binder.dense_along(image, 1).permuted(sums_layout.order), weights, sums);
  };
  return expression_.bind_after(binder, sums_layout, emit, is_output);
}

Address Conv::emit_filter_packing(Binder& binder, const ConvFilters& filters) const {
  const View source = binder.contiguous(binder.input(weights_));
  const View packed = binder.allocate_floats(filters.packed_floats());
  binder.emit({.kernel = "pack",
               .reads = {source},
               .writes = {packed},
               .scratch_bytes = static_cast<size_t>(filters.spare_floats()) * sizeof(float)},
              [&simd = *simd_, filters, from = source.address, to = packed.address](const Frame& frame) {
                const auto in_place = [&](int64_t first, int64_t, float*) { return frame.at(from) + first; };
                filters.pack(simd, in_place, frame.at(to), cores_of(simd, frame).scratch(0));
              });
  return packed.address;
}

void Conv::emit_windowed(Binder& binder, View image, const ConvFilters& filters, const PackedWeights& weights,
                         Window window, Sums& sums) const {
  WindowAxis& across = window.back();
  if (filters.method() == Method::kGemm && filters.groups() == 1 && across.dilation == 1 && across.taps > 1 &&
      image.size() > 0 && filters.inputs() < kFewChannels) {
    // Each row of the window is then one run of memory.
    image = with_padded_rows(binder, image, across);
    across = {.input = image.shape.back(), .output = across.output, .stride = across.stride};
  } else {
    image = binder.dense_along(image, 1);
  }
  const ImageWindow geometry = image_window(window, image);
  sums.work.reads.push_back(image);
  sums.work.reads.push_back({.address = weights.address});

  const auto emit = [&](std::string_view name, const auto& convolution, auto... shared) {
    sums.work.kernel = name;
    sums.work.flops = convolution.flops();
    sums.work.scratch_bytes = convolution.scratch_bytes();
    binder.emit(sums.work, [=, &simd = *simd_, input = image.address, output = sums.address, stride = sums.row_stride,
                            bound = sums.epilogue](const Frame& frame) {
      convolution.run(cores_of(simd, frame),
                      {frame.at(input), weights.in(frame).data, {frame.at(output), stride}, bound.operands(frame)},
                      bound.epilogue(), frame.at<std::byte>(shared)...);
    });
  };
  if (filters.method() == Method::kDepthwise)
    return emit("depthwise", DepthwiseConvolution(geometry, filters.groups()));
  if (filters.method() == Method::kGemm) {
    const IndirectConvolution indirect(geometry, filters.groups(),
                                       with_cheapest_kernel(*simd_, weights.matrix, geometry.output_pixels()),
                                       binder.threads());
    return emit("conv", indirect, sums.share(binder, indirect.shared_bytes()));
  }
  const WinogradConvolution winograd(*simd_, geometry, filters.winograd(), binder.threads());
  emit("winograd", winograd, sums.share(binder, winograd.shared_bytes()));
}

std::unique_ptr<Kernel> lower_conv(const Lowering& lowering) {
  std::optional<CpuExpression> expression = gemm_expression(lowering, GemmView(lowering.group));
  return expression ? std::make_unique<ConvKernel>(lowering, *std::move(expression)) : nullptr;
}

}  // namespace ferrule::cpu
