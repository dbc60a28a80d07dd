#pragma once

#include <cstdint>

namespace ferrule {

/// How a thread's processor rounds, and whether it takes denormal numbers as zero.
struct FloatMode {
  static FloatMode current();

  /// Both operands and results.
  FloatMode with_denormals_as_zero() const;
  bool operator==(const FloatMode&) const = default;

  uint64_t control_bits = 0;
};

/// Gives this thread a mode while it lives.
class FloatModeScope {
 public:
  explicit FloatModeScope(FloatMode mode);
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;
  ~FloatModeScope();

 private:
  FloatMode outer_ = FloatMode::current();
  bool has_changed_;  // Writing the register stalls the processor, and reading it does not.
};

}  // namespace ferrule
