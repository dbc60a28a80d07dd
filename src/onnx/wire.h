// The protocol buffer wire format, read in place. Every length and wire type is checked.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "core/check.h"
#include "core/function_ref.h"

namespace ferrule::onnx {

static_assert(std::endian::native == std::endian::little, "numbers in ONNX files are copied as they are");

/// Throws kInvalidModel unless `condition` holds.
template <class... Args>
void require(bool condition, std::string_view pattern, const Args&... args) {
  if (!condition) [[unlikely]] {
    fail(ErrorCode::kInvalidModel, pattern, args...);
  }
}

/// Steps through the fields of one message. What it returns points into the message.
///
///     for (Fields field(message); field.next();) {
///       if (field.number() == NodeField::kName) name = field.bytes();
///     }
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool next();
  uint64_t number() const { return number_; }

  int64_t integer() const;
  float real() const;
  /// A string, or a nested message.
  std::string_view bytes() const;

  /// The entries that this field adds to a list of integers, packed or not.
  void for_each_integer(FunctionRef<void(int64_t)> visit) const;
  /// The entries that this field adds to a list of floats or doubles, packed or not, as they would lie in memory.
  std::string_view fixed_width_entries(size_t width) const;

 private:
  void expect(uint32_t wire_type) const;

  std::string_view rest_;
  std::string_view payload_;
  uint64_t varint_ = 0;
  uint64_t number_ = 0;
  uint32_t wire_type_ = 0;
};

}  // namespace ferrule::onnx
