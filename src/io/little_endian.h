#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/check.h"

namespace ferrule {

inline uint64_t number_in(std::string_view bytes, std::endian order) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    value = value << 8U | static_cast<uint8_t>(bytes[order == std::endian::big ? i : bytes.size() - 1 - i]);
  return value;
}

/// Reads a binary file from front to back, and throws instead of passing its end.
class LittleEndianReader {
 public:
  explicit LittleEndianReader(std::string_view bytes, uint64_t start = 0) : rest_(bytes) { take(start); }

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    check(count <= rest_.size(), "the file is damaged or cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t number(size_t width) { return number_in(take(width), std::endian::little); }

 private:
  std::string_view rest_;
};

inline std::string little_endian(uint64_t value, size_t width) {
  std::string bytes(width, '\0');
  for (size_t i = 0; i < width; ++i) bytes[i] = static_cast<char>(value >> (8 * i));
  return bytes;
}

}  // namespace ferrule
