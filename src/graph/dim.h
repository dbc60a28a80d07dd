#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "ferrule/shape.h"

namespace ferrule {

/// The size of an axis as far as it is known: a number, a number times a product of symbols, or unknown.
/// Arithmetic whose result has no such form gives unknown. Arithmetic on numbers throws if it overflows.
class Dim {
 public:
  /// Names a size that is fixed within one run. Symbols start at 1.
  using Symbol = uint16_t;
  static constexpr Symbol kLastSymbol = UINT16_MAX - 1;

  /// Unknown.
  Dim() = default;
  Dim(int64_t value) : factor_(value), symbols_{} {}
  static Dim of_symbol(Symbol symbol);

  bool is_unknown() const { return symbols_[0] == kUnknown; }
  bool is_constant() const { return symbols_[0] == 0; }
  /// Only for a constant.
  int64_t value() const { return factor_; }
  /// Whether it is provably a size, as opposed to the negative of one.
  bool is_never_negative() const { return !is_unknown() && factor_ >= 0; }
  /// The symbol, if the size is exactly one symbol.
  std::optional<Symbol> symbol() const;

  /// Whether the two are provably equal. An unknown size equals nothing, so `!=` proves nothing: see `differs`.
  friend bool operator==(const Dim& a, const Dim& b) {
    return !a.is_unknown() && a.factor_ == b.factor_ && a.symbols_ == b.symbols_;
  }
  /// Whether the two are provably unequal.
  friend bool differs(const Dim& a, const Dim& b) {
    return a.is_constant() && b.is_constant() && a.factor_ != b.factor_;
  }

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// Numbers are divided toward zero. Symbols are divided only where that is exact.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend std::string to_string(const Dim& dim);

 private:
  static constexpr Symbol kUnknown = UINT16_MAX;
  using Symbols = std::array<Symbol, 4>;

  int64_t factor_ = 0;
  Symbols symbols_{kUnknown};  // In descending order, padded with zeros.
};

using Dims = SmallVector<Dim>;

Dims to_dims(const Shape& shape);
/// The sizes, if all are constant.
std::optional<Shape> to_shape(const Dims& dims);
/// The product of the sizes of the axes in [first, last).
Dim product(const Dims& dims, size_t first = 0, size_t last = SIZE_MAX);
/// As in "[?,3,224,224]".
std::string to_string(const Dims& dims);

}  // namespace ferrule
