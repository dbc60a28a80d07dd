// The transforms of Winograd's minimal filtering, F(2×2, 3×3) and F(4×4, 3×3). Each is applied down and then across.
#include "cpu/common/simd/kernels.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

template <int kSize>
struct Transform;

// Interpolates at 0, 1, -1 and infinity.
template <>
struct Transform<2> {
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
struct Transform<4> {
  static constexpr float kA = 0.707106781F;
  static constexpr float kB = 1.414213562F;

  HWY_INLINE static void plus_and_minus(Vec even, float point, Vec odd, Vec* pair) {
    pair[0] = hn::MulAdd(splat(point), odd, even);
    pair[1] = hn::NegMulAdd(splat(point), odd, even);
  }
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
};

template <int kFrom, int kTo, auto kTransform, class Load, class Store>
HWY_INLINE void transform_square(Load load, Store store) {
  Vec halfway[kFrom][kTo];
  for (int x = 0; x < kFrom; ++x) {
    Vec column[kFrom];
    FERRULE_UNROLL for (int y = 0; y < kFrom; ++y) column[y] = load(y, x);
    kTransform(column, halfway[x]);
  }
  for (int y = 0; y < kTo; ++y) {
    Vec row[kFrom];
    Vec result[kTo];
    FERRULE_UNROLL for (int x = 0; x < kFrom; ++x) row[x] = halfway[x][y];
    kTransform(row, result);
    FERRULE_UNROLL for (int x = 0; x < kTo; ++x) store(y, x, result[x]);
  }
}

HWY_INLINE bool is_inside(const WinogradTile& tile, int y, int x) {
  return static_cast<uint64_t>(tile.top + y) < static_cast<uint64_t>(tile.height) &&
         static_cast<uint64_t>(tile.left + x) < static_cast<uint64_t>(tile.width);
}

HWY_INLINE int64_t offset_in_image(const WinogradTile& tile, int y, int x) {
  return (tile.top + y) * tile.row_stride + (tile.left + x) * tile.pixel_stride;
}

template <int kSize>
void transform_weights(int64_t count, Rows kernels, MutableRows points) {
  for (int64_t i = 0; i < count; i += kLanes) {
    transform_square<3, kSize + 2, Transform<kSize>::weights>(
        [&](int y, int x) { return Whole::load(kernels.data + (y * 3 + x) * kernels.stride + i); },
        [&](int y, int x, Vec u) { Whole::store(u, points.data + (y * (kSize + 2) + x) * points.stride + i); });
  }
}

template <int kSize, bool kAllInside>
void transform_input(const WinogradTile tile, const float* image, float* points) {
  for (int64_t c = 0; c < tile.channels; c += kLanes) {
    transform_square<kSize + 2, kSize + 2, Transform<kSize>::input>(
        [&](int y, int x) {
          return kAllInside || is_inside(tile, y, x) ? Whole::load(image + offset_in_image(tile, y, x) + c) : zero();
        },
        [&](int y, int x, Vec v) { Whole::store(v, points + (y * (kSize + 2) + x) * tile.point_stride + c); });
  }
}

template <int kSize>
void transform_input(const WinogradTile& tile, const float* image, float* points) {
  const bool all_inside = is_inside(tile, 0, 0) && is_inside(tile, kSize + 1, kSize + 1);
  all_inside ? transform_input<kSize, true>(tile, image, points) : transform_input<kSize, false>(tile, image, points);
}

template <int kSize>
void transform_output(const WinogradTile tile, const float* points, const float* bias, Clamp clamp, float* image) {
  for (int64_t c = 0; c < tile.channels; c += kLanes) {
    const Vec addend = bias ? Whole::load(bias + c) : zero();
    transform_square<kSize + 2, kSize, Transform<kSize>::output>(
        [&](int y, int x) { return Whole::load(points + (y * (kSize + 2) + x) * tile.point_stride + c); },
        [&](int y, int x, Vec sum) {
          if (!is_inside(tile, y, x)) return;
          Whole::store(clamped(sum + addend, clamp.low, clamp.high), image + offset_in_image(tile, y, x) + c);
        });
  }
}

}  // namespace

void winograd_weights(int size, int64_t count, Rows kernels, MutableRows points) {
  (size == 2 ? transform_weights<2> : transform_weights<4>)(count, kernels, points);
}

void winograd_input(const WinogradTile& tile, const float* image, float* points) {
  tile.size == 2 ? transform_input<2>(tile, image, points) : transform_input<4>(tile, image, points);
}

void winograd_output(const WinogradTile& tile, const float* points, const float* bias, Clamp clamp, float* image) {
  (tile.size == 2 ? transform_output<2> : transform_output<4>)(tile, points, bias, clamp, image);
}

}  // namespace ferrule::cpu::FERRULE_ISA
