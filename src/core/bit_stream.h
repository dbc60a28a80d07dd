// Fields of any width that follow one another in bytes, each with its lowest bit first.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace ferrule {

inline uint64_t read_bits(const uint8_t* bytes, int64_t first_bit, int width) {
  uint64_t value = 0;
  for (int done = 0, taken = 0; done < width; done += taken, first_bit += taken) {
    taken = std::min<int>(8 - first_bit % 8, width - done);
    value |= uint64_t{(bytes[first_bit / 8] >> first_bit % 8) & ((1U << taken) - 1)} << done;
  }
  return value;
}

/// The field must be 0 before.
inline void write_bits(uint8_t* bytes, int64_t first_bit, int width, uint64_t value) {
  for (int done = 0, taken = 0; done < width; done += taken, first_bit += taken) {
    taken = std::min<int>(8 - first_bit % 8, width - done);
    bytes[first_bit / 8] |= static_cast<uint8_t>(((value >> done) & ((1U << taken) - 1)) << first_bit % 8);
  }
}

/// The low bits of each byte, one field after another.
inline std::string bit_packed(std::string_view elements, int width) {
  std::string bytes((elements.size() * width + 7) / 8, '\0');
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    write_bits(reinterpret_cast<uint8_t*>(bytes.data()), i * width, width, static_cast<uint8_t>(elements[i]));
  return bytes;
}

}  // namespace ferrule
