// The paged KV cache: appending to it, and its keys and values as a Source of flash attention.
#pragma once

#include "core/paged_table.h"
#include "cuda/kernels/flash_attention.h"

namespace ferrule::cuda {

/// One layer's part of the cache.
struct PagedLayerView {
  /// The keys or the values of one token and head.
  struct Row {
    Array page;
    int64_t start;
    float* scale;  ///< Null unless it is of int8.
  };

  int64_t layer = 0;
  PlainKvPage layout;
  void* table = nullptr;

  FERRULE_ON_ANY_DEVICE const PagedTable::Entry& entry_of(int64_t token) const {
    const auto& all = *static_cast<const PagedTable*>(table);
    return all.entries[all.sequence_of_token[token] * all.layers + layer];
  }

  /// Its page is null if the sequence has let go of that.
  FERRULE_ON_ANY_DEVICE Row row(const PagedTable::Entry& entry, int64_t head, int64_t position, bool is_value) const {
    std::byte* page = entry.pages[position / kPageTokens];
    if (page == nullptr) return {};
    page += entry.offset + head * layout.byte_size();
    const int64_t slot = position % kPageTokens;
    auto* const scales = reinterpret_cast<float*>(page + layout.start_of_scales());
    return {{page, layout.type},
            is_value ? kPageTokens * layout.depth + slot * layout.value_depth : slot * layout.depth,
            layout.type == DataType::kInt8 ? scales + (is_value ? kPageTokens + slot : slot) : nullptr};
  }
};

/// The steps of the keys and the values are for [1, heads, tokens, features], and their features are dense.
struct AppendToCache {
  static constexpr int kLanes = kFewLanes;

  PagedLayerView cache;
  int64_t tokens = 0;
  int64_t kv_heads = 0;
  Array keys;
  Array values;

  FERRULE_ON_ANY_DEVICE int64_t rows() const { return tokens * kv_heads * 2; }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t task, const Block& block) const {
    constexpr float kLargestByte = 127;
    const bool is_value = task % 2 == 1;
    const int64_t head = task / 2 % kv_heads;
    const int64_t token = task / 2 / kv_heads;
    const Array& source = is_value ? values : keys;
    const int64_t features = is_value ? cache.layout.value_depth : cache.layout.depth;
    const auto feature = [&](int64_t i) { return source.real(head * source.steps[1] + token * source.steps[2] + i); };
    const PagedTable::Entry& entry = cache.entry_of(token);
    const PagedLayerView::Row row = cache.row(entry, head, entry.past + token - entry.first_token, is_value);
    if (row.scale == nullptr)
      return block.for_each(features, [&](int64_t i) { row.page.set_real(row.start + i, feature(i)); });
    const float scale = maximum_over(block, features, [&](int64_t i) { return fabsf(feature(i)); }) / kLargestByte;
    block.for_each(features, [&](int64_t i) {
      if (i == 0) *row.scale = scale;
      row.page.at<int8_t>(row.start + i) = static_cast<int8_t>(to_integer(rintf(feature(i) / scale)));
    });
  }
};

/// A plan does not know where sequences begin. So each token has as many tiles as its own rows could fill, and a
/// sequence uses the first of those of its tokens.
struct PagedKeys {
  struct Tile {
    int rows;
    int64_t kv_head;
    int64_t first_row;
    const PagedTable::Entry* entry;
  };

  PagedLayerView cache;
  int64_t tokens = 0;
  int64_t kv_heads = 0;
  int64_t group = 1;
  int64_t window = -1;
  Steps query_steps{};

  FERRULE_ON_ANY_DEVICE int64_t tiles_of_token(int tile_rows) const { return (group + tile_rows - 1) / tile_rows; }
  FERRULE_ON_ANY_DEVICE int64_t tiles(int tile_rows) const { return tokens * tiles_of_token(tile_rows) * kv_heads; }

  FERRULE_ON_ANY_DEVICE Tile tile(int64_t index, int tile_rows) const {
    const PagedTable::Entry& entry = cache.entry_of(index / kv_heads / tiles_of_token(tile_rows));
    const int64_t first_row = (index / kv_heads - entry.first_token * tiles_of_token(tile_rows)) * tile_rows;
    return {static_cast<int>(clamped(entry.count * group - first_row, 0, tile_rows)), index % kv_heads, first_row,
            &entry};
  }

  FERRULE_ON_ANY_DEVICE QueryRow row(const Tile& tile, int index) const {
    const PagedTable::Entry& entry = *tile.entry;
    const int64_t query = (tile.first_row + index) / group;
    const int64_t head = tile.kv_head * group + (tile.first_row + index) % group;
    const int64_t token = entry.first_token + query;
    const int64_t end = entry.past + query + 1;
    return {larger<int64_t>(entry.first_keys ? entry.first_keys[query] : 0, window < 0 ? 0 : end - window),
            end,
            head * query_steps[1] + token * query_steps[2],
            token * kv_heads * group + head,
            {head * entry.head_stride + query * entry.query_stride}};
  }

  FERRULE_ON_ANY_DEVICE float load(const Tile& tile, int64_t position, int feature, bool is_value,
                                   const Fault& fault) const {
    const PagedLayerView::Row row = cache.row(*tile.entry, tile.kv_head, position, is_value);
    if (row.page.data == nullptr) {
      fault.raise();
      return 0;
    }
    return row.scale ? static_cast<float>(row.page.at<int8_t>(row.start + feature)) * *row.scale
                     : row.page.real(row.start + feature);
  }
  FERRULE_ON_ANY_DEVICE float key(const Tile& tile, int64_t position, int feature, const Fault& fault) const {
    return load(tile, position, feature, false, fault);
  }
  FERRULE_ON_ANY_DEVICE float value(const Tile& tile, int64_t position, int feature, const Fault& fault) const {
    return load(tile, position, feature, true, fault);
  }

  FERRULE_ON_ANY_DEVICE static float masked(const Tile& tile, const QueryRow& row, int64_t key, float score) {
    return tile.entry->addends ? score + tile.entry->addends[row.masks[0] + key] : score;
  }
};

}  // namespace ferrule::cuda
