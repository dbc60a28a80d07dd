// The instructions of AMX. emulated_tile_registers.h has the same class in plain C++, which the tests run everywhere.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu::FERRULE_ISA {

/// The rows of a tile, at most, and the bytes of each.
inline constexpr int64_t kAmxRows = 16;
inline constexpr int64_t kAmxRowBytes = 64;
/// Tiles from this one on hold the right operand, and always have all their rows.
inline constexpr int kFirstRightTile = 6;
inline constexpr int kAmxTiles = 8;

}  // namespace ferrule::cpu::FERRULE_ISA

#ifdef FERRULE_EMULATES_AMX
#include "cpu/gemm/simd/amx/emulated_tile_registers.h"
#else

namespace ferrule::cpu::FERRULE_ISA {

/// Has this thread's tiles while it lives. Releasing them spares each switch of threads 8 KB to save.
/// It is assembly because the intrinsics of g++ 12 do not declare the memory that they read.
class TileRegisters {
 public:
  explicit TileRegisters(int64_t rows) {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } shapes;
    for (int tile = 0; tile < kAmxTiles; ++tile) {
      shapes.row_bytes[tile] = kAmxRowBytes;
      shapes.rows[tile] = static_cast<uint8_t>(tile < kFirstRightTile ? rows : kAmxRows);
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  TileRegisters(const TileRegisters&) = delete;
  TileRegisters& operator=(const TileRegisters&) = delete;
  ~TileRegisters() { asm volatile("tilerelease"); }

  template <int kTile>
  void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  void load(const std::byte* source, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(source), "r"(stride), "i"(kTile) : "memory");
  }
  /// The same, for memory that should not push other lines out of the first-level cache.
  template <int kTile>
  void stream(const std::byte* source, int64_t stride) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(source), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  void store(std::byte* target, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(target), "r"(stride), "i"(kTile) : "memory");
  }
  /// Each row of the right tile has a pair of bfloat16 for each column. The sums are floats.
  template <int kSums, int kLeft, int kRight>
  void add_bfloat16_products() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }
  /// The left bytes are unsigned. Each row of the right tile has four signed ones for each column.
  template <int kSums, int kLeft, int kRight>
  void add_byte_products() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA

#endif
