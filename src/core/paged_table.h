// A paged KV cache as a device other than the CPU keeps it, and what its attention is told of a step. All pointers are
// addresses on that device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ferrule/data_type.h"

namespace ferrule {

/// The tokens in a page of the KV cache.
inline constexpr int64_t kPageTokens = 64;

/// One KV head's part of a page: a row for each key, then one for each value, and for int8 a float scale for each row.
struct PlainKvPage {
  constexpr int64_t element_bytes() const { return type == DataType::kFloat32 ? 4 : type == DataType::kInt8 ? 1 : 2; }
  constexpr int64_t start_of_scales() const { return kPageTokens * (depth + value_depth) * element_bytes(); }
  constexpr int64_t byte_size() const {
    return start_of_scales() + (type == DataType::kInt8 ? 2 * kPageTokens * int64_t{sizeof(float)} : 0);
  }

  int64_t depth = 0;
  int64_t value_depth = 0;
  DataType type = DataType::kFloat32;
};

struct PagedTable {
  /// One layer of one sequence. core/paged_batch.h explains the fields.
  struct Entry {
    int64_t past;
    int64_t count;
    int64_t first_token;  ///< Among those of the step.
    std::byte* const* pages;
    int64_t offset;
    const int64_t* first_keys;  ///< This and the addends may be null.
    const float* addends;
    int64_t head_stride;
    int64_t query_stride;
  };

  int64_t layers = 0;
  const Entry* entries = nullptr;  ///< [sequences, layers]
  const int64_t* sequence_of_token = nullptr;
};

}  // namespace ferrule
