// AMX as Intel's manual defines it, for the tests. It is a part of tile_registers.h.
#pragma once

namespace ferrule::cpu::FERRULE_ISA {

class TileRegisters {
 public:
  explicit TileRegisters(int64_t rows) : rows_(rows) {
    if (rows < 1 || rows > kAmxRows) __builtin_trap();
  }

  template <int kTile>
  void zero() {
    __builtin_memset(tiles_[kTile], 0, sizeof(tiles_[kTile]));
  }
  template <int kTile>
  void load(const std::byte* source, int64_t stride) {
    for (int64_t row = 0; row < rows_of(kTile); ++row)
      __builtin_memcpy(tiles_[kTile][row], source + row * stride, kAmxRowBytes);
  }
  template <int kTile>
  void stream(const std::byte* source, int64_t stride) {
    load<kTile>(source, stride);
  }
  template <int kTile>
  void store(std::byte* target, int64_t stride) {
    for (int64_t row = 0; row < rows_of(kTile); ++row)
      __builtin_memcpy(target + row * stride, tiles_[kTile][row], kAmxRowBytes);
  }

  template <int kSums, int kLeft, int kRight>
  void add_bfloat16_products() {
    static_assert(kSums != kLeft && kSums < kFirstRightTile && kLeft < kFirstRightTile && kRight >= kFirstRightTile);
    add_bfloat16_products(tiles_[kSums], tiles_[kLeft], tiles_[kRight]);
  }
  template <int kSums, int kLeft, int kRight>
  void add_byte_products() {
    static_assert(kSums != kLeft && kSums < kFirstRightTile && kLeft < kFirstRightTile && kRight >= kFirstRightTile);
    add_byte_products(tiles_[kSums], tiles_[kLeft], tiles_[kRight]);
  }

 private:
  static constexpr int64_t kWords = kAmxRowBytes / sizeof(uint32_t);
  using Tile = uint32_t[kAmxRows][kWords];

  int64_t rows_of(int tile) const { return tile < kFirstRightTile ? rows_ : kAmxRows; }

  // The unit takes denormals as zero, wherever they arise.
  static float flushed(uint32_t bits) { return __builtin_bit_cast(float, (bits & 0x7F800000) == 0 ? 0 : bits); }
  static float flushed(float value) { return flushed(__builtin_bit_cast(uint32_t, value)); }

  // The even and the odd products are summed apart, and only then join the sums of the tile.
  __attribute__((noinline)) void add_bfloat16_products(Tile& sums, const Tile& left, const Tile& right) const {
    for (int64_t row = 0; row < rows_; ++row) {
      float even[kWords] = {};
      float odd[kWords] = {};
      for (int64_t k = 0; k < kWords; ++k) {
        for (int64_t col = 0; col < kWords; ++col) {
          even[col] = flushed(__builtin_fmaf(flushed(left[row][k] << 16), flushed(right[k][col] << 16), even[col]));
          odd[col] = flushed(
              __builtin_fmaf(flushed(left[row][k] & 0xFFFF0000), flushed(right[k][col] & 0xFFFF0000), odd[col]));
        }
      }
      for (int64_t col = 0; col < kWords; ++col)
        sums[row][col] = __builtin_bit_cast(uint32_t, flushed(flushed(sums[row][col]) + flushed(even[col] + odd[col])));
    }
  }

  __attribute__((noinline)) void add_byte_products(Tile& sums, const Tile& left, const Tile& right) const {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t k = 0; k < kWords; ++k) {
        for (int shift = 0; shift < 32; shift += 8) {
          for (int64_t col = 0; col < kWords; ++col)
            sums[row][col] += static_cast<uint8_t>(left[row][k] >> shift) * static_cast<int8_t>(right[k][col] >> shift);
        }
      }
    }
  }

  int64_t rows_;
  Tile tiles_[kAmxTiles] = {};
};

}  // namespace ferrule::cpu::FERRULE_ISA
