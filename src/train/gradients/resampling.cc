// Resize, GridSample and AffineGrid.
#include "ops/resize.h"
#include "ops/standard/grid_sample.h"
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

/// GridSample as gathers and their weights.
class GridSampler {
 public:
  explicit GridSampler(const Call& call) : call_(call), settings_(call.attributes()) {}

  Tensor sample() const {
    const Tensor& x = call_.x();
    const Tensor& grid = call_.x(1);
    const int64_t axes = x.rank() - 2;
    const Tensor points =
        cast(with_shape(grid, {x.dim(0), 1, size_between(grid.shape(), 1, 1 + axes), axes}), x.type());
    std::vector<Tap> taps{{Tensor::scalar<int64_t>(0), scalar_of(x.type(), 1)}};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const std::vector<Tap> own = taps_along(select(points, 3, axes - 1 - axis), x.dim(2 + axis));
      for (const Tap& outer : std::exchange(taps, {})) {
        for (const Tap& inner : own)
          taps.push_back({outer.index * x.dim(2 + axis) + inner.index, outer.weight * inner.weight});
      }
    }
    Shape shape{x.dim(0), x.dim(1), points.dim(2)};
    Tensor total;
    for (const Tap& tap : taps) {
      const Tensor term = gather(flatten(x, 2), 2, expand(tap.index, shape)) * tap.weight;
      total = is_defined(total) ? total + term : term;
    }
    shape.pop_back();
    shape.append(grid.shape().begin() + 1, grid.shape().end() - 1);
    return with_shape(total, shape);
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

  std::vector<Tap> taps_along(const Tensor& coordinate, int64_t count) const {
    const auto size = static_cast<double>(count);
    Tensor position = settings_.aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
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

  const Call& call_;
  GridSampleSettings settings_;
};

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
  table["GridSample"] = {.parts = [](const Call& call) { return Tensors{GridSampler(call).sample()}; }};
  table["AffineGrid"] = {of_affine_grid};
}

}  // namespace ferrule::train
