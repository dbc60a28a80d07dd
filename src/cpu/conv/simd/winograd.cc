// The transforms of Winograd's minimal filtering. Each is applied down a tile and then across it.
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

template <int kOutputCount, int kTapCount>
struct Transform;

template <>
struct Transform<1, 1> {
  static constexpr int kOutputs = 1, kTaps = 1, kPoints = 1;

  HWY_INLINE static void weights(const Vec (&g)[1], Vec (&u)[1]) { u[0] = g[0]; }
  HWY_INLINE static void input(const Vec (&d)[1], Vec (&v)[1]) { v[0] = d[0]; }
  HWY_INLINE static void output(const Vec (&m)[1], Vec (&y)[1]) { y[0] = m[0]; }
};

HWY_INLINE void plus_and_minus(Vec even, float point, Vec odd, Vec* pair) {
  pair[0] = hn::MulAdd(splat(point), odd, even);
  pair[1] = hn::NegMulAdd(splat(point), odd, even);
}

// Interpolates at 0, 1, -1 and infinity.
template <>
struct Transform<2, 3> {
  static constexpr int kOutputs = 2, kTaps = 3, kPoints = 4;

  HWY_INLINE static void weights(const Vec (&g)[3], Vec (&u)[4]) {
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * splat(0.5F);
    u[2] = (g[0] + g[2] - g[1]) * splat(0.5F);
    u[3] = g[2];
  }
  HWY_INLINE static void input(const Vec (&d)[4], Vec (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }
  HWY_INLINE static void output(const Vec (&m)[4], Vec (&y)[2]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

// Interpolates at 0, ±a, ±b and infinity. With a = 1/√2 and b = √2 it rounds less than with the usual 1 and 2.
template <>
struct Transform<4, 3> {
  static constexpr int kOutputs = 4, kTaps = 3, kPoints = 6;
  static constexpr float kA = 0.707106781F;
  static constexpr float kB = 1.414213562F;

  HWY_INLINE static void weights(const Vec (&g)[3], Vec (&u)[6]) {
    u[0] = g[0];
    plus_and_minus(hn::MulAdd(g[2], splat(0.5F), g[0]) * splat(-2.0F / 3), kA * -2 / 3, g[1], &u[1]);
    plus_and_minus(hn::MulAdd(g[2], splat(2), g[0]) * splat(1.0F / 6), kB / 6, g[1], &u[3]);
    u[5] = g[2];
  }
  HWY_INLINE static void input(const Vec (&d)[6], Vec (&v)[6]) {
    v[0] = hn::NegMulAdd(splat(2.5F), d[2], d[0] + d[4]);
    plus_and_minus(hn::NegMulAdd(splat(2), d[2], d[4]), kA, hn::NegMulAdd(splat(2), d[1], d[3]), &v[1]);
    plus_and_minus(hn::NegMulAdd(splat(0.5F), d[2], d[4]), kB, hn::NegMulAdd(splat(0.5F), d[1], d[3]), &v[3]);
    v[5] = hn::NegMulAdd(splat(2.5F), d[3], d[1] + d[5]);
  }
  HWY_INLINE static void output(const Vec (&m)[6], Vec (&y)[4]) {
    const Vec even_a = m[1] + m[2];
    const Vec even_b = m[3] + m[4];
    const Vec odd_a = m[1] - m[2];
    const Vec odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = hn::MulAdd(odd_a, splat(kA), odd_b * splat(kB));
    y[2] = hn::MulAdd(even_a, splat(0.5F), even_b + even_b);
    y[3] = hn::MulAdd(odd_a, splat(kA / 2), hn::MulAdd(odd_b, splat(kB * 2), m[5]));
  }

  // The transposes of `output` and of `weights`, through which a gradient goes back.
  HWY_INLINE static void output_transposed(const Vec (&y)[4], Vec (&m)[6]) {
    m[0] = y[0];
    plus_and_minus(hn::MulAdd(y[2], splat(0.5F), y[0]), kA, hn::MulAdd(y[3], splat(0.5F), y[1]), &m[1]);
    plus_and_minus(hn::MulAdd(y[2], splat(2), y[0]), kB, hn::MulAdd(y[3], splat(2), y[1]), &m[3]);
    m[5] = y[3];
  }
  HWY_INLINE static void weights_transposed(const Vec (&u)[6], Vec (&g)[3]) {
    const Vec even_a = u[1] + u[2];
    const Vec even_b = u[3] + u[4];
    g[0] = hn::MulAdd(even_a, splat(-2.0F / 3), hn::MulAdd(even_b, splat(1.0F / 6), u[0]));
    g[1] = hn::MulAdd(u[1] - u[2], splat(kA * -2 / 3), (u[3] - u[4]) * splat(kB / 6));
    g[2] = hn::MulAdd(even_b - even_a, splat(1.0F / 3), u[5]);
  }
};

// Interpolates at 0, ±1, ±2, ±1/2 and infinity. It rounds too much to be applied along two axes.
template <int kOutputCount, int kTapCount>
struct Transform {
  static constexpr int kOutputs = kOutputCount, kTaps = kTapCount, kPoints = 8;
  static_assert(kOutputs + kTaps - 1 == kPoints);

  // The polynomial with these coefficients, at a point and its negative, over the Lagrange denominator of both.
  HWY_INLINE static void evaluate(const Vec (&g)[kTaps], double point, double denominator, Vec* pair) {
    Vec sums[2] = {zero(), zero()};
    double factor = 1 / denominator;
    FERRULE_UNROLL for (int i = 0; i < kTaps; ++i, factor *= point) sums[i % 2] =
        hn::MulAdd(splat(static_cast<float>(factor)), g[i], sums[i % 2]);
    plus_and_minus(sums[0], 1, sums[1], pair);
  }
  HWY_INLINE static void weights(const Vec (&g)[kTaps], Vec (&u)[8]) {
    u[0] = g[0];
    evaluate(g, 1, -4.5, &u[1]);
    evaluate(g, 2, 90, &u[3]);
    evaluate(g, 0.5, 45.0 / 32, &u[5]);
    u[7] = g[kTaps - 1];
  }
  HWY_INLINE static void input(const Vec (&d)[8], Vec (&v)[8]) {
    // The other two pairs of points are the roots of x⁴ - sum·x² + product.
    const auto at_pair = [&](float point, float sum, float product, Vec* pair) FERRULE_INLINED {
      const auto from = [&](int i) FERRULE_INLINED {
        return hn::MulAdd(splat(product), d[i], hn::NegMulAdd(splat(sum), d[i + 2], d[i + 4]));
      };
      plus_and_minus(from(2), point, from(1), pair);
    };
    v[0] = hn::MulAdd(splat(5.25F), d[4] - d[2], d[0] - d[6]);
    at_pair(1, 4.25F, 1, &v[1]);
    at_pair(2, 1.25F, 0.25F, &v[3]);
    at_pair(0.5F, 5, 4, &v[5]);
    v[7] = hn::MulAdd(splat(5.25F), d[3] - d[5], d[7] - d[1]);
  }
  HWY_INLINE static void output(const Vec (&m)[8], Vec (&y)[kOutputs]) {
    const Vec pairs[2][3] = {{m[1] + m[2], m[3] + m[4], m[5] + m[6]}, {m[1] - m[2], m[3] - m[4], m[5] - m[6]}};
    FERRULE_UNROLL for (int i = 0; i < kOutputs; ++i) {
      const Vec(&at)[3] = pairs[i % 2];
      const auto power = static_cast<float>(1 << i);
      y[i] = hn::MulAdd(splat(power), at[1], hn::MulAdd(splat(1 / power), at[2], at[0]));
    }
    y[0] += m[0];
    y[kOutputs - 1] += m[7];
  }
};

template <class Use>
HWY_INLINE void with_transforms(WinogradForm down, WinogradForm across, Use use) {
  using None = Transform<1, 1>;
  if (down.outputs == 2) return use(Transform<2, 3>(), Transform<2, 3>());
  if (down.outputs == 4) return use(Transform<4, 3>(), Transform<4, 3>());
  if (across.taps == 5) return use(None(), Transform<4, 5>());
  if (across.taps == 4) return use(None(), Transform<5, 4>());
  return across.outputs == 6 ? use(None(), Transform<6, 3>()) : use(None(), Transform<4, 3>());
}

template <int kRows, int kCols, int kNewRows, int kNewCols, auto kDown, auto kAcross, class Load, class Store>
HWY_INLINE void transform_tile(Load load, Store store) {
  Vec halfway[kCols][kNewRows];
  const auto transform_column = [&](int x) FERRULE_INLINED {
    Vec column[kRows];
    FERRULE_UNROLL for (int y = 0; y < kRows; ++y) column[y] = load(y, x);
    kDown(column, halfway[x]);
  };
  if constexpr (kRows == 1) {
    FERRULE_UNROLL for (int x = 0; x < kCols; ++x) transform_column(x);
  } else {
    for (int x = 0; x < kCols; ++x) transform_column(x);
  }
  for (int y = 0; y < kNewRows; ++y) {
    Vec row[kCols];
    Vec result[kNewCols];
    FERRULE_UNROLL for (int x = 0; x < kCols; ++x) row[x] = halfway[x][y];
    kAcross(row, result);
    FERRULE_UNROLL for (int x = 0; x < kNewCols; ++x) store(y, x, result[x]);
  }
}

HWY_INLINE bool is_inside(const WinogradTile& tile, int y, int x) {
  return y >= tile.down.inside.begin && y < tile.down.inside.end && x >= tile.across.inside.begin &&
         x < tile.across.inside.end;
}

HWY_INLINE int64_t offset_in_image(const WinogradTile& tile, int y, int x) {
  return tile.offset + y * tile.down.stride + x * tile.across.stride;
}

template <class Down, class Across>
void transform_weights(int64_t count, const float* const* taps, MutableRows points) {
  for (int64_t i = 0; i < count; i += kLanes) {
    transform_tile<Down::kTaps, Across::kTaps, Down::kPoints, Across::kPoints, Down::weights, Across::weights>(
        [&](int y, int x) {
          const float* const tap = taps[y * Across::kTaps + x];
          return tap ? Whole::load(tap + i) : zero();
        },
        [&](int y, int x, Vec u) { Whole::store(u, points.data + (y * Across::kPoints + x) * points.stride + i); });
  }
}

template <class Down, class Across, bool kAllInside>
void transform_input(const WinogradTile tile, const float* image, float* points) {
  for (int64_t next = 0; next < tile.channels; next += kLanes) {
    const int64_t c = smaller(next, tile.channels - kLanes);  // The last vector may overlap the one before.
    transform_tile<Down::kPoints, Across::kPoints, Down::kPoints, Across::kPoints, Down::input, Across::input>(
        [&](int y, int x) {
          return kAllInside || is_inside(tile, y, x) ? Whole::load(image + offset_in_image(tile, y, x) + c) : zero();
        },
        [&](int y, int x, Vec v) { Whole::store(v, points + (y * Across::kPoints + x) * tile.point_stride + c); });
  }
}

template <class Down, class Across>
void transform_output(const WinogradTile tile, const float* points, const float* bias, Clamp clamp, float* image) {
  for_each_vector(tile.channels, [&](int64_t c, auto lanes) FERRULE_INLINED {
    const Vec addend = bias ? lanes.load(bias + c) : zero();
    transform_tile<Down::kPoints, Across::kPoints, Down::kOutputs, Across::kOutputs, Down::output, Across::output>(
        [&](int y, int x) { return lanes.load(points + (y * Across::kPoints + x) * tile.point_stride + c); },
        [&](int y, int x, Vec sum) {
          if (y >= tile.down.inside.end || x >= tile.across.inside.end) return;
          lanes.store(clamped(sum + addend, clamp.low, clamp.high), image + offset_in_image(tile, y, x) + c);
        });
  });
}

}  // namespace

void winograd_weights(WinogradForm down, WinogradForm across, int64_t count, const float* const* taps,
                      MutableRows points) {
  with_transforms(down, across, [&]<class Down, class Across>(Down, Across) {
    transform_weights<Down, Across>(count, taps, points);
  });
}

void winograd_input(const WinogradTile& tile, const float* image, float* points) {
  with_transforms(tile.down.form, tile.across.form, [&]<class Down, class Across>(Down, Across) {
    const bool all_inside = is_inside(tile, 0, 0) && is_inside(tile, Down::kPoints - 1, Across::kPoints - 1);
    (all_inside ? transform_input<Down, Across, true> : transform_input<Down, Across, false>)(tile, image, points);
  });
}

void winograd_output(const WinogradTile& tile, const float* points, const float* bias, Clamp clamp, float* image) {
  with_transforms(tile.down.form, tile.across.form, [&]<class Down, class Across>(Down, Across) {
    transform_output<Down, Across>(tile, points, bias, clamp, image);
  });
}

void winograd_output_gradient(const WinogradTile& tile, const float* image, float* points) {
  using Form = Transform<4, 3>;
  for (int64_t c = 0; c < tile.channels; c += kLanes) {
    transform_tile<4, 4, 6, 6, Form::output_transposed, Form::output_transposed>(
        [&](int y, int x) {
          return is_inside(tile, y, x) ? Whole::load(image + offset_in_image(tile, y, x) + c) : zero();
        },
        [&](int y, int x, Vec m) { Whole::store(m, points + (y * Form::kPoints + x) * tile.point_stride + c); });
  }
}

void winograd_weight_gradient(int64_t count, Rows points, MutableRows taps) {
  using Form = Transform<4, 3>;
  for (int64_t i = 0; i < count; i += kLanes) {
    transform_tile<6, 6, 3, 3, Form::weights_transposed, Form::weights_transposed>(
        [&](int y, int x) { return Whole::load(points.data + (y * Form::kPoints + x) * points.stride + i); },
        [&](int y, int x, Vec g) { Whole::store(g, taps.data + (y * Form::kTaps + x) * taps.stride + i); });
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
