#include <algorithm>
#include <cstring>

#include "cpu/conv_filters.h"
#include "cpu/image_window.h"
#include "cpu/matrix_product.h"

namespace ferrule::cpu {
namespace {

using Method = ConvFilters::Method;

// With fewer channels than this, a tap is too short a run to be worth a pointer.
constexpr int64_t kFewChannels = 12;

std::optional<int> winograd_tile_size(const Lowering& lowering, const Node& conv, const Shape& filters) {
  const auto all_ones = [&](std::string_view name) {
    return std::ranges::all_of(conv.attributes.integers(name), [](int64_t value) { return value == 1; });
  };
  if (!lowering.allow_winograd || filters.size() != 4 || filters[2] != 3 || filters[3] != 3 ||
      conv.attributes.integer("group", 1) != 1 || !all_ones("strides") || !all_ones("dilations")) {
    return std::nullopt;
  }
  // Where the size is open, wide layers are taken to be late ones, on small images.
  const auto size = [&](int axis) {
    const Dim known = conv.output()->info.dim(axis);
    return known.is_constant() ? known.value() : std::max<int64_t>(8, 4096 / std::max(filters[0], filters[1]));
  };
  return WinogradConvolution::best_tile_size(lowering.simd, filters[1], filters[0], size(2), size(3));
}

bool is_one_by_one(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
  });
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
  binder.emit({.kernel = "pad", .writes = {padded}},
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
  ConvKernel(const Lowering& lowering, Expression expression)
      : simd_(lowering.simd),
        attributes_(lowering.group.first().attributes),
        expression_(std::move(expression)),
        image_(lowering.group.position(lowering.group.first().input(0))),
        weights_(lowering.group.position(lowering.group.first().input(1))) {
    const Node& conv = lowering.group.first();
    const Constant* const constant = lowering.group.constant(conv.input(1));
    if (constant == nullptr || image_ == weights_ || expression_.reads_input(weights_)) return;
    const Shape& shape = constant->shape();
    const int64_t groups = attributes_.integer("group", 1);
    if (!has_fast_kernel(shape) || groups < 1 || shape[0] % groups != 0) return;
    const ConvFilters& filters = filters_.emplace(shape, groups, winograd_tile_size(lowering, conv, shape));
    packed_ = lowering.weights.packed(*constant, filters.form(), filters.packed_floats(simd_), [&](float* packed) {
      const Buffer spare(static_cast<size_t>(filters.spare_floats(simd_)) * sizeof(float));
      const Constant::Reader reader = constant->open();
      const auto read = [&](int64_t first, int64_t count, float* room) {
        read_floats(reader, first, {room, static_cast<size_t>(count)});
        return room;
      };
      filters.pack(simd_, read, packed, reinterpret_cast<float*>(spare.data()));
    });
  }

  bool has_packed(size_t input) const override { return packed_ && std::cmp_equal(input, weights_); }

  bool bind(Binder& binder) const override {
    const View& image = binder.input(image_);
    const View& weights = binder.input(weights_);
    if (!has_fast_kernel(weights.shape)) return false;
    const ConvFilters filters = filters_ ? *filters_ : ConvFilters(weights.shape, attributes_.integer("group", 1));
    const PackedWeights packed{packed_, packed_ ? Address() : emit_filter_packing(binder, filters, weights)};
    const Window window = make_window(attributes_, image.shape, std::span(weights.shape).subspan(2));
    Shape shape{image.shape[0], weights.shape[0]};
    for (const WindowAxis& axis : window) shape.push_back(axis.output);

    const Axes order = channels_last(shape.size());
    const auto registers =
        filters.method() == Method::kProduct ? Epilogue::Registers::kScaleAndAddends : Epilogue::Registers::kBias;
    expression_.bind_after(binder, shape, order, registers, [&](Sums& sums) {
      sums.work.weight_bytes = filters.packed_floats(simd_) * int64_t{sizeof(float)};
      if (filters.method() == Method::kProduct && filters.groups() == 1 && is_one_by_one(window)) {
        emit_product(binder, simd_, binder.dense_along(image, 1).permuted(order), packed, shape[1], sums);
      } else {
        emit_windowed(binder, filters, packed, window, sums);
      }
    });
    return true;
  }

 private:
  static bool has_fast_kernel(const Shape& filters) {
    return filters.size() > 2 && filters.size() <= 2 + kMostImageAxes && element_count(filters) > 0;
  }

  Address emit_filter_packing(Binder& binder, const ConvFilters& filters, const View& weights) const {
    const View source = binder.contiguous(weights);
    const View packed = binder.allocate_floats(filters.packed_floats(simd_));
    binder.emit({.kernel = "pack",
                 .reads = {source},
                 .writes = {packed},
                 .scratch_bytes = static_cast<size_t>(filters.spare_floats(simd_)) * sizeof(float)},
                [&simd = simd_, filters, from = source.address, to = packed.address](const Frame& frame) {
                  const auto in_place = [&](int64_t first, int64_t, float*) { return frame.at(from) + first; };
                  filters.pack(simd, in_place, frame.at(to), cores_of(simd, frame).scratch(0));
                });
    return packed.address;
  }

  void emit_windowed(Binder& binder, const ConvFilters& filters, PackedWeights weights, Window window,
                     Sums& sums) const {
    View image = binder.input(image_);
    int64_t run_length = filters.inputs();
    WindowAxis& across = window.back();
    if (filters.method() == Method::kProduct && filters.groups() == 1 && across.dilation == 1 && across.taps > 1 &&
        image.size() > 0 && run_length < kFewChannels) {
      // Each row of the window is then one run of memory.
      image = with_padded_rows(binder, image, across);
      run_length *= across.taps;
      across = {.input = image.shape.back(), .output = across.output, .stride = across.stride};
    } else {
      image = binder.dense_along(image, 1);
    }
    const ImageWindow geometry = image_window(window, image);
    const int64_t channels = sums.view.shape[1];
    sums.work.reads.push_back(image);
    sums.work.reads.push_back({.address = weights.address});

    const auto emit = [&](std::string_view name, const auto& convolution, auto... shared) {
      sums.work.kernel = name;
      sums.work.flops = convolution.flops();
      sums.work.scratch_bytes = convolution.scratch_bytes();
      binder.emit(sums.work, [=, &simd = simd_, input = image.address, output = sums.view.address,
                              ending = sums.epilogue](const Frame& frame) {
        convolution.run(cores_of(simd, frame),
                        {frame.at(input), weights.in(frame), {frame.at(output), channels}, ending.operands(frame)},
                        ending.epilogue(), frame.at(shared)...);
      });
    };
    if (filters.method() == Method::kDepthwise) return emit("depthwise", DepthwiseConvolution(geometry, channels));
    if (filters.method() == Method::kProduct) {
      return emit("conv", IndirectConvolution(simd_, geometry, filters.groups(), run_length, filters.outputs(),
                                              binder.threads()));
    }
    const WinogradConvolution winograd(simd_, geometry, filters.winograd(), binder.threads());
    const View shared = sums.work.writes.emplace_back(binder.allocate_floats(winograd.shared_size()));
    emit("winograd", winograd, shared.address);
  }

  const SimdKernels& simd_;
  const Attributes& attributes_;
  Expression expression_;
  int image_;
  int weights_;
  std::optional<ConvFilters> filters_;
  const float* packed_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> lower_conv(const Lowering& lowering) {
  std::optional<Expression> expression = convolution_expression(lowering);
  return expression ? std::make_unique<ConvKernel>(lowering, *std::move(expression)) : nullptr;
}

}  // namespace ferrule::cpu
