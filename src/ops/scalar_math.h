// Functions of single numbers, as the operators define them: integers wrap, and NaN propagates.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

namespace ferrule {

/// The type in which arithmetic on `T` wraps instead of overflowing.
template <class T>
struct WrappingType {
  using Type = T;
};
template <std::integral T>
struct WrappingType<T> {
  using Type = std::make_unsigned_t<std::common_type_t<T, int>>;
};
template <class T>
using Wrapping = typename WrappingType<T>::Type;

/// The type in which long sums of `T` are kept.
template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, Wrapping<T>>;

template <class T>
constexpr bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(x);
  } else {
    return false;
  }
}

inline constexpr auto kPlus = []<class T>(T a, T b) noexcept { return T(Wrapping<T>(a) + Wrapping<T>(b)); };
inline constexpr auto kMinus = []<class T>(T a, T b) noexcept { return T(Wrapping<T>(a) - Wrapping<T>(b)); };
inline constexpr auto kTimes = []<class T>(T a, T b) noexcept { return T(Wrapping<T>(a) * Wrapping<T>(b)); };
inline constexpr auto kLarger = []<class T>(T a, T b) noexcept { return a < b || is_nan(b) ? b : a; };
inline constexpr auto kSmaller = []<class T>(T a, T b) noexcept { return b < a || is_nan(b) ? b : a; };
inline constexpr auto kNegative = []<class T>(T x) { return T(-Wrapping<T>(x)); };
inline constexpr auto kMagnitude = []<class T>(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(x);
  } else {
    return x > 0 ? x : kNegative(x);
  }
};

/// `term(0) + term(1) + ...`, in several chains, which a processor overlaps. Their order is the same on any.
template <class Sum, class Term>
Sum sum_in_vectors(int64_t count, Term term) {
  constexpr int64_t kChains = 8;
  std::array<Sum, kChains> chains{};
  int64_t done = 0;
  for (; done + kChains <= count; done += kChains) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kChains; ++i) chains[i] = kPlus(chains[i], Sum{term(done + i)});
  }
  Sum total = 0;
  for (const Sum chain : chains) total = kPlus(total, chain);
  for (; done < count; ++done) total = kPlus(total, Sum{term(done)});
  return total;
}

/// A total order, in which NaN comes after every number.
template <class T>
bool sorts_before(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

template <class T>
T clamp_keeping_nan(T x, T low, T high) {
  return kSmaller(kLarger(x, low), high);
}

template <std::floating_point T>
T sigmoid(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

template <std::floating_point T>
T hard_sigmoid(T x, T alpha, T beta) {
  return clamp_keeping_nan<T>(alpha * x + beta, 0, 1);
}

template <std::floating_point T>
T softplus(T x) {
  return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x)));
}

template <std::floating_point T>
T elu(T x, T alpha) {
  return x < 0 ? alpha * std::expm1(x) : x;
}

/// The weight that cubic convolution with coefficient `a` gives to a sample at that distance.
inline double cubic_weight(double distance, double a) {
  if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

}  // namespace ferrule
