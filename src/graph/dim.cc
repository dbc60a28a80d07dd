#include "graph/dim.h"

#include <algorithm>
#include <functional>

#include "core/check.h"

namespace ferrule {

Dim Dim::of_symbol(Symbol symbol) {
  Dim dim(1);
  dim.symbols_[0] = symbol;
  return dim;
}

std::optional<Dim::Symbol> Dim::symbol() const {
  if (is_unknown() || is_constant() || factor_ != 1 || symbols_[1] != 0) return std::nullopt;
  return symbols_[0];
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  if (a.is_unknown() || a.symbols_ != b.symbols_) return {};
  Dim sum = a;
  sum.factor_ = checked_add(a.factor_, b.factor_);
  return sum.factor_ == 0 ? Dim(0) : sum;
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.factor_, b.factor_);
  if (a == 0 || b == 0) return 0;
  if (a.is_unknown() || b.is_unknown()) return {};
  std::array<Dim::Symbol, 2 * std::tuple_size_v<Dim::Symbols>> merged{};
  std::ranges::merge(a.symbols_, b.symbols_, merged.begin(), std::greater());
  Dim result(checked_multiply(a.factor_, b.factor_));
  if (merged[result.symbols_.size()] != 0) return {};
  std::copy_n(merged.begin(), result.symbols_.size(), result.symbols_.begin());
  return result;
}

Dim operator/(const Dim& a, const Dim& b) {
  check(b != 0, "a size is divided by zero");
  if (b == -1) return a * -1;
  if (a.is_constant() && b.is_constant()) return a.factor_ / b.factor_;
  if (a.is_unknown() || b.is_unknown() || b.factor_ < 0 || a.factor_ % b.factor_ != 0) return {};
  Dim result = a;
  result.factor_ /= b.factor_;
  for (const Dim::Symbol symbol : b.symbols_) {
    if (symbol == 0) break;
    auto* const found = std::ranges::find(result.symbols_, symbol);
    if (found == result.symbols_.end()) return {};
    *found = 0;
  }
  std::ranges::sort(result.symbols_, std::greater());
  return result;
}

std::string to_string(const Dim& dim) { return dim.is_constant() ? std::to_string(dim.factor_) : "?"; }

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

std::optional<Shape> to_shape(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) {
    if (!dim.is_constant()) return std::nullopt;
    shape.push_back(dim.value());
  }
  return shape;
}

Dim product(const Dims& dims, size_t first, size_t last) {
  Dim result = 1;
  for (size_t axis = first; axis < std::min(last, dims.size()); ++axis) result = result * dims[axis];
  return result;
}

std::string to_string(const Dims& dims) { return "[" + join(dims, ",") + "]"; }

}  // namespace ferrule
