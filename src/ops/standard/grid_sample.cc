// GridSample, which warps images, and AffineGrid, which makes grids for it.
#include "ops/standard/grid_sample.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/integer_math.h"
#include "core/limits.h"
#include "core/tensor_internals.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/scalar_math.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

void affine_grid_rule(ShapeContext& context) {
  require_class(context, 0, kFloats);
  const std::optional<Dims> size = context.elements(1);
  if (!size) return;
  check((size->size() == 4 || size->size() == 5) && std::ranges::none_of(*size, is_negative),
        "{} is not the shape of a batch of images or volumes", *size);
  const int64_t axes = std::ssize(*size) - 2;
  require_shape(context, 0, {size->front(), axes, axes + 1}, "theta");
  Dims shape = *size;
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  context.set_shape(0, std::move(shape));
}

void affine_grid_kernel(KernelContext& context) {
  const auto theta = context.scratch_converted(context.input(0), DataType::kFloat64).values<double>();
  const bool align_corners = context.attributes().flag("align_corners");
  const Shape& shape = context.output().shape();
  const int64_t axes = shape.back();
  const int64_t grid_size = context.output().strides()[0];
  generate(context, context.output(), [&](int64_t i) {
    const double* const row = &theta[(i / grid_size * axes + i % axes) * (axes + 1)];
    double result = row[axes];
    // Coordinates list the innermost axis first.
    for (int64_t k = 0, rest = i / axes; k < axes; rest /= shape[axes - k], ++k) {
      const int64_t size = shape[axes - k];
      const auto index = static_cast<double>(rest % size);
      const auto span = static_cast<double>(align_corners ? std::max<int64_t>(size - 1, 1) : size);
      result += row[k] * ((2 * index + (align_corners ? 0 : 1)) / span - 1);
    }
    return result;
  });
}

// How GridSample turns a coordinate into pixels and weights.
class Sampler : public GridSampleSettings {
 public:
  struct Tap {
    int64_t offset;  // kNoSource if it is outside.
    double weight;
  };
  using Taps = std::span<const Tap>;

  using GridSampleSettings::GridSampleSettings;

  int64_t taps_on_each_axis() const { return mode == Mode::kCubic ? 4 : (mode == Mode::kLinear ? 2 : 1); }

  // The taps inside the image for one point, whose coordinates list the innermost axis first. They lie in `room`.
  template <class T>
  Taps taps(const T* point, std::span<const int64_t> sizes, Tap* room) const {
    const auto position_on = [&](size_t axis) {
      const T shifted = point[sizes.size() - 1 - axis] + 1;
      const auto size = static_cast<T>(sizes[axis]);
      return aligns_corners ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2;
    };
    if (mode == Mode::kLinear && sizes.size() == 2 && inner_taps(position_on(0), position_on(1), sizes, room))
      return {room, 4};
    room[0] = {0, 1};
    size_t count = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const int64_t size = sizes[axis];
      std::array<Tap, 4> own;
      const size_t own_count = taps_on_axis(position_on(axis), size, own.data());
      // Backwards, so that the taps of the axes before are overwritten last.
      for (size_t k = own_count; k-- > 0;) {
        for (size_t i = 0; i < count; ++i)
          room[k * count + i] = {room[i].offset * size + own[k].offset, room[i].weight * own[k].weight};
      }
      count *= own_count;
    }
    return {room, count};
  }

 private:
  // Nearly every point of a picture has four pixels around it, and no padding.
  static bool inner_taps(double y, double x, std::span<const int64_t> sizes, Tap* taps) {
    if (!(y >= 0 && x >= 0 && y < static_cast<double>(sizes[0] - 1) && x < static_cast<double>(sizes[1] - 1)))
      return false;
    const auto top = static_cast<int64_t>(y);
    const auto left = static_cast<int64_t>(x);
    const double down = y - static_cast<double>(top);
    const double across = x - static_cast<double>(left);
    const int64_t first = top * sizes[1] + left;
    taps[0] = {first, (1 - down) * (1 - across)};
    taps[1] = {first + sizes[1], down * (1 - across)};
    taps[2] = {first + 1, (1 - down) * across};
    taps[3] = {first + sizes[1] + 1, down * across};
    return true;
  }

  // Returns how many are inside.
  size_t taps_on_axis(double position, int64_t size, Tap* taps) const {
    if (std::isnan(position) || size == 0) return 0;
    size_t count = 0;
    const auto add = [&](int64_t index, double weight) {
      taps[count] = {pixel(index, size), weight};
      count += taps[count].offset == kNoSource ? 0 : 1;
    };
    position = std::clamp(position, -0x1p60, 0x1p60);
    const auto truncated = static_cast<int64_t>(position);
    const int64_t low = truncated - (static_cast<double>(truncated) > position ? 1 : 0);
    const double t = position - static_cast<double>(low);
    if (mode == Mode::kNearest) {
      add(std::llrint(position), 1);
    } else if (mode == Mode::kLinear) {
      add(low, 1 - t);
      add(low + 1, t);
    } else {
      for (int k = -1; k <= 2; ++k) add(low + k, cubic_weight(std::abs(k - t), -0.75));
    }
    return count;
  }

  int64_t pixel(int64_t index, int64_t size) const {
    if (padding == Padding::kZeros) return index >= 0 && index < size ? index : kNoSource;
    if (padding == Padding::kBorder || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
    // The mirrors pass through the centres of the corner pixels, or along their outer edges.
    const int64_t period = 2 * (aligns_corners ? size - 1 : size);
    const int64_t phase = (index % period + period) % period;
    return phase < size ? phase : period - phase - (aligns_corners ? 0 : 1);
  }
};

void grid_sample_rule(ShapeContext& context) {
  if (Sampler(context.attributes()).mode != Sampler::Mode::kNearest)
    require_class(context, 0, kNumbers | kBools | kComplexNumbers);
  require_class(context, 1, kFloats);
  const Dims& x = shape_of_least_rank(context, 0, 3);
  Dims grid(x.size());
  grid.front() = x[0];
  grid.back() = std::ssize(x) - 2;
  require_shape(context, 1, grid, "the grid");
  Dims shape{x[0], x[1]};
  for (int64_t axis = 1; axis < std::ssize(x) - 1; ++axis) shape.push_back(context.input(1).dim(axis));
  context.set_shape(0, std::move(shape));
}

// Calls `visit(taps, input channel, output element)`, both as offsets, for each element of the output. Where there are
// so many, it takes kPlanes channels at once, and is then given that number as a type.
template <int64_t kPlanes = 1, class Visit>
void for_each_sample(KernelContext& context, const Sampler& sampler, Visit visit) {
  const Tensor& x = context.input(0);
  const Tensor& grid = context.input(1);
  const std::span<const int64_t> sizes = std::span(x.shape()).subspan(2);
  const int64_t channels = x.dim(1);
  const int64_t pixels = plane_size(x);
  const int64_t points = context.output().strides()[1];
  const int64_t taps = element_count(Shape(sizes.size(), sampler.taps_on_each_axis()));
  require_within(context.limits(), checked_multiply(taps, sizeof(Sampler::Tap)), "the neighbourhood of a point");
  // The points of a block are placed first, so that each channel is then read in one go.
  constexpr int64_t kMostPointsInBlock = 256;
  const int64_t block = std::clamp<int64_t>(4 * kMostPointsInBlock / taps, 1, kMostPointsInBlock);
  const int64_t blocks = ceil_div(points, block);
  const WorkerScratch<Sampler::Tap> rooms(context, block * taps);
  const DataType precision = is_narrow_float(grid.type()) ? DataType::kFloat32 : grid.type();
  const Tensor coordinates = context.scratch_converted(grid, precision);
  for_each_item(context, x.dim(0) * blocks, block * taps * channels, [&](int64_t item, int worker) {
    const int64_t image = item / blocks;
    const int64_t first = item % blocks * block;
    const int64_t count = std::min(block, points - first);
    std::array<Sampler::Taps, kMostPointsInBlock> near;
    dispatch(FloatTypes{}, precision, [&]<class T> {
      const T* const point = coordinates.values<T>().data() + (image * points + first) * sizes.size();
      for (int64_t i = 0; i < count; ++i)
        near[i] = sampler.taps(point + i * sizes.size(), sizes, &rooms[worker][i * taps]);
    });
    int64_t plane = image * channels;
    const auto take_planes = [&](auto planes) {
      for (; plane + planes <= (image + 1) * channels; plane += planes) {
        for (int64_t i = 0; i < count; ++i) visit(near[i], plane * pixels, plane * points + first + i, planes);
      }
    };
    if constexpr (kPlanes > 1) take_planes(std::integral_constant<int64_t, kPlanes>());
    take_planes(std::integral_constant<int64_t, 1>());
  });
}

void grid_sample_kernel(KernelContext& context) {
  const Sampler sampler(context.attributes());
  if (sampler.mode == Sampler::Mode::kNearest) {
    fill(context.output());
    const size_t size = element_size(context.output().type());
    const auto* const from = raw_elements<std::byte>(context.input(0));
    auto* const to = mutable_raw_elements<std::byte>(context.output());
    return for_each_sample(context, sampler, [&](Sampler::Taps taps, int64_t plane, int64_t output, auto /*planes*/) {
      for (const Sampler::Tap& tap : taps) std::copy_n(from + (plane + tap.offset) * size, size, to + output * size);
    });
  }
  if (context.output().type() == DataType::kFloat32) {
    const float* const from = context.input(0).values<float>().data();
    float* const to = context.output().mutable_values<float>().data();
    return for_each_sample<4>(context, sampler,
                              [=, from_step = context.input(0).strides()[1], to_step = context.output().strides()[1]](
                                  Sampler::Taps taps, int64_t plane, int64_t output, auto planes) {
                                constexpr int64_t kCount = decltype(planes)::value;
                                std::array<float, kCount> sums{};
                                for (const Sampler::Tap& tap : taps) {
#pragma GCC unroll 4
                                  for (int64_t i = 0; i < kCount; ++i)
                                    sums[i] +=
                                        static_cast<float>(tap.weight) * from[plane + i * from_step + tap.offset];
                                }
#pragma GCC unroll 4
                                for (int64_t i = 0; i < kCount; ++i) to[output + i * to_step] = sums[i];
                              });
  }
  Tensor y = as_real_parts(context.output());
  const int64_t parts = y.size() / context.output().size();
  Tensor sums = context.scratch_tensor(DataType::kFloat64, y.shape());
  const auto from = context.scratch_converted(as_real_parts(context.input(0)), DataType::kFloat64).values<double>();
  const std::span<double> to = sums.mutable_values<double>();
  for_each_sample(context, sampler, [&](Sampler::Taps taps, int64_t plane, int64_t output, auto /*planes*/) {
    for (int64_t part = 0; part < parts; ++part) {
      double sum = 0;
      for (const Sampler::Tap& tap : taps) sum += tap.weight * from[(plane + tap.offset) * parts + part];
      to[output * parts + part] = sum;
    }
  });
  store_rounded(sums, y);
}

}  // namespace

void add_grid_sample_ops(Registry& registry) {
  registry.add({.name = "AffineGrid",
                .inputs = 2,
                .attributes = "align_corners",
                .shape_rule = affine_grid_rule,
                .kernel = affine_grid_kernel,
                .shape_inputs = {1}});
  registry.add({.name = "GridSample",
                .inputs = 2,
                .attributes = "align_corners mode padding_mode",
                .shape_rule = grid_sample_rule,
                .kernel = grid_sample_kernel});
}

}  // namespace ferrule
