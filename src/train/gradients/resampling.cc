// Operators that sample an image between its pixels.
#include "ops/fused/region_gradients.h"
#include "ops/resize.h"
#include "ops/standard/grid_sample.h"
#include "ops/window.h"
#include "train/gradients/rules.h"

namespace ferrule::train {
namespace {

// Each axis is a linear map of its own, whose transpose takes the gradient back.
Tensors resized(const Backward& b) {
  std::array<Tensor, 3> given;
  for (size_t i = 0; i < given.size(); ++i)
    given.at(i) = b.has(1 + i) ? bare(b.x(1 + i)).to(Device()).contiguous() : Tensor();
  const auto setting = [&](size_t i) { return is_defined(given.at(i)) ? &given.at(i) : nullptr; };
  const ResizeGeometry geometry(b.attributes(), b.x().shape(), setting(0), setting(1), setting(2));
  Tensor result = b.g();
  for (size_t axis = 0; axis < geometry.axes.size(); ++axis) {
    if (geometry.is_unchanged(axis)) continue;
    const int64_t inputs = geometry.axes[axis].input;
    const int64_t outputs = geometry.axes[axis].output;
    const int64_t taps = geometry.taps(axis);
    Tensor sources = Tensor::zeros(DataType::kInt64, {outputs, taps});
    Tensor weights = Tensor::zeros(DataType::kFloat64, {outputs, taps});
    for (int64_t i = 0; i < outputs; ++i) {
      geometry.sample(axis, i, sources.mutable_values<int64_t>().subspan(i * taps, taps),
                      weights.mutable_values<double>().subspan(i * taps, taps));
    }
    const Tensor factors = cast(weights, result.type()).to(result.device());
    const Tensor rows = transpose(result, static_cast<int64_t>(axis), -1);
    // A dense matrix is mostly zeros, but at the sizes of images a GEMM still beats a scatter.
    constexpr int64_t kLongestDenseAxis = 1024;
    Shape shape = rows.shape();
    shape.back() = inputs;
    const Tensor sums =
        inputs <= kLongestDenseAxis
            ? matmul(rows, op("ScatterElements",
                              {filled(result.type(), {outputs, inputs}, 0, result.device()), sources, factors},
                              {{"axis", 1}, {"reduction", "add"}}))
            : index_add(shape, rows.rank() - 1, sources, expand_dims(rows, -1) * factors);
    result = transpose(sums, static_cast<int64_t>(axis), -1);
  }
  return {result};
}

/// Interpolation as gathers and their weights.
class Interpolator {
 public:
  explicit Interpolator(GridSampleSettings settings) : settings_(settings) {}

  /// `positions` has, for each spatial axis, the places of the points in pixels, as [batch, 1, points]. The result is
  /// [batch, channels, points].
  Tensor sample(const Tensor& x, const Tensors& positions) const {
    std::vector<Tap> taps{{Tensor::scalar<int64_t>(0), scalar_of(x.type(), 1)}};
    for (int64_t axis = 0; axis < std::ssize(positions); ++axis) {
      const std::vector<Tap> own = taps_along(positions[axis], static_cast<double>(x.dim(2 + axis)));
      for (const Tap& outer : std::exchange(taps, {})) {
        for (const Tap& inner : own)
          taps.push_back({outer.index * x.dim(2 + axis) + inner.index, outer.weight * inner.weight});
      }
    }
    Tensor total;
    for (const Tap& tap : taps) {
      const Tensor term =
          gather(flatten(x, 2), 2, expand(tap.index, {x.dim(0), x.dim(1), positions[0].dim(2)})) * tap.weight;
      total = is_defined(total) ? total + term : term;
    }
    return total;
  }

 private:
  using Mode = GridSampleSettings::Mode;
  using Padding = GridSampleSettings::Padding;

  struct Tap {
    Tensor index;
    Tensor weight;
  };

  Tensor brought_inside(const Tensor& position, double size) const {
    if (settings_.padding == Padding::kZeros) return position;
    const double low = settings_.aligns_corners ? 0 : -0.5;
    const double span = size - 1 - 2 * low;
    if (settings_.padding == Padding::kBorder || span == 0) return clip(position, 0, size - 1);
    const Tensor distance = position - low;
    const Tensor reflected = abs(distance - op("Round", {distance.detach() / (2 * span)}) * (2 * span));
    return clip(reflected + low, 0, size - 1);
  }

  static Tensor cubic_weight(const Tensor& distance, bool is_near) {
    constexpr double kA = -0.75;
    return is_near ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                   : (((distance - 5) * distance + 8) * distance - 4) * kA;
  }

  std::vector<Tap> taps_along(Tensor position, double size) const {
    if (settings_.mode != Mode::kCubic) position = brought_inside(position, size);
    const Tensor base = op(settings_.mode == Mode::kNearest ? "Round" : "Floor", {position.detach()});
    const Tensor fraction = position - base;
    std::vector<Tap> taps;
    const auto add = [&](double offset, const Tensor& weight) {
      const Tensor place = settings_.mode == Mode::kCubic ? brought_inside(base + offset, size) : base + offset;
      const Tensor is_inside = op("And", {place >= 0, place < size});
      taps.push_back({cast(where(is_inside, place, 0), DataType::kInt64), where(is_inside, weight, 0)});
    };
    if (settings_.mode == Mode::kCubic) {
      for (const int offset : {-1, 0, 1, 2})
        add(offset, cubic_weight(offset > 0 ? offset - fraction : fraction - offset, offset == 0 || offset == 1));
    } else if (settings_.mode == Mode::kLinear) {
      add(0, 1 - fraction);
      add(1, fraction);
    } else {
      add(0, fraction * 0 + 1);
    }
    return taps;
  }

  GridSampleSettings settings_;
};

Tensors sample_grid(const Call& call) {
  const GridSampleSettings settings(call.attributes());
  const Tensor& x = call.x();
  const Tensor& grid = call.x(1);
  const int64_t axes = x.rank() - 2;
  const Tensor points = cast(with_shape(grid, {x.dim(0), 1, size_between(grid.shape(), 1, 1 + axes), axes}), x.type());
  Tensors positions;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Tensor coordinate = select(points, 3, axes - 1 - axis);
    const auto size = static_cast<double>(x.dim(2 + axis));
    positions.push_back(settings.aligns_corners ? (coordinate + 1) / 2 * (size - 1)
                                                : ((coordinate + 1) * size - 1) / 2);
  }
  Shape shape{x.dim(0), x.dim(1)};
  shape.append(grid.shape().begin() + 1, grid.shape().end() - 1);
  return {with_shape(Interpolator(settings).sample(x, positions), shape)};
}

// On one axis, where each tap of each window would fall without its offset.
Shape undeformed_positions(const Window& window, size_t axis, int64_t taps, int64_t outputs) {
  int64_t tap_stride = 1;
  int64_t output_stride = 1;
  for (const WindowAxis& inner : std::span(window).subspan(axis + 1)) {
    tap_stride *= inner.taps;
    output_stride *= inner.output;
  }
  const WindowAxis& along = window[axis];
  Shape positions(taps * outputs);
  for (int64_t i = 0; i < taps * outputs; ++i)
    positions[i] = along.position(i % outputs / output_stride % along.output, i / outputs / tap_stride % along.taps);
  return positions;
}

Tensors convolve_deformed(const Call& call) {
  enum Input : uint8_t { kImage, kFilters, kOffsets, kBias, kMask };
  const auto settings = call.attributes().as<DeformConvAttributes>();
  const Tensor& x = call.x(kImage);
  const Tensor& filters = call.x(kFilters);
  const Window window = make_window(call.attributes(), x.shape(), std::span(filters.shape()).subspan(2));
  const int64_t taps = size_between(filters.shape(), 2, x.rank());
  const int64_t outputs = size_between(call.x(kOffsets).shape(), 2, x.rank());
  // Each group of channels that shares its offsets counts as an image.
  Shape images = x.shape();
  images[0] *= settings.offset_groups;
  images[1] /= settings.offset_groups;
  const Shape points{images[0], 1, taps * outputs};
  Tensors positions = unbind(with_shape(call.x(kOffsets), {images[0], taps, std::ssize(window), outputs}), 2);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    positions[axis] = with_shape(positions[axis], points) +
                      cast(ints(undeformed_positions(window, axis, taps, outputs)), x.type()).to(x.device());
  }
  Tensor columns = Interpolator(GridSampleSettings(Attributes())).sample(with_shape(x, images), positions);
  if (call.has(kMask)) columns = columns * with_shape(call.x(kMask), points);
  const int64_t depth = filters.dim(1) * taps;
  Shape shape = call.x(kOffsets).shape();
  shape[1] = filters.dim(0);
  const Tensor y = with_shape(matmul(with_shape(filters, {settings.groups, filters.dim(0) / settings.groups, depth}),
                                     with_shape(columns, {x.dim(0), settings.groups, depth, outputs})),
                              shape);
  return {call.has(kBias) ? y + along_channels(call.x(kBias), y) : y};
}

// As in torchvision, the boxes get no gradient.
Tensors of_regions(const Backward& b) {
  const std::string_view name = b.operation.is("RoiAlign") ? kRoiAlignGradient : kMaxRoiPoolGradient;
  return {own_op(name, {b.g(), b.x(0).detach(), b.x(1).detach(), b.x(2)}, b.attributes())};
}

Tensors of_region_gradient(const Backward& b) {
  Attributes attributes = b.attributes();
  attributes.set({"transposed", !attributes.as<RegionGradientAttributes>().is_transposed});
  return {own_op(b.operation.op_type, {b.g(), b.x(1), b.x(2), b.x(3)}, attributes)};
}

// The grid of the identity has the points that the matrices are applied to.
Tensors of_affine_grid(const Backward& b) {
  const int64_t axes = b.x().dim(1);
  Shape size = b.integers(1);
  size[0] = 1;
  const Tensor identity =
      cast(eq(with_shape(ints(natural_order(axes)), {1, axes, 1}), ints(natural_order(axes + 1))), b.x().type());
  const Tensor points = flatten(op("AffineGrid", {identity, ints(size)}, b.attributes()), 0, -2);
  const Tensor homogeneous = op("Pad", {points, ints({0, 0, 0, 1}), scalar_of(points.type(), 1)});
  return {matmul(transpose(flatten(b.g(), 1, -2)), homogeneous.to(b.x().device()))};
}

}  // namespace

void add_resampling_gradients(Gradients& table) {
  table["Resize"] = {resized};
  table["GridSample"] = {.parts = sample_grid};
  table["DeformConv"] = {.parts = convolve_deformed};
  table["RoiAlign"] = table["MaxRoiPool"] = {of_regions, kInputs};
  table[kRoiAlignGradient] = table[kMaxRoiPoolGradient] = {of_region_gradient, kInputs};
  table["AffineGrid"] = {of_affine_grid};
}

}  // namespace ferrule::train
