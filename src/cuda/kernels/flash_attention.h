// Flash attention with float32 arithmetic. A block takes a tile of queries through the keys, a tile at a time, with an
// online softmax. Heads that share their keys are rows of the same tile.
//
// Where the keys and values lie is up to a Source, which has:
//
//   tiles(tile_rows)               how many tiles of queries there may be
//   tile(index, tile_rows)         one of them, with its number of `rows`, which may be 0
//   row(tile, index)               one of its QueryRows
//   key(tile, position, feature, fault)   and the same for a value
//   masked(tile, row, key, score)  the score with its addends
#pragma once

#include "core/visible_keys.h"
#include "cuda/kernels/block.h"

namespace ferrule::cuda {

struct QueryRow {
  int64_t begin;  ///< The keys that it sees.
  int64_t end;
  int64_t query;     ///< The offset of its features.
  int64_t result;    ///< Its number among the rows of the result.
  int64_t masks[3];  ///< The offsets of its rows in those that the Source has.
};

/// The result is dense, as [tokens, heads, features].
struct AttentionResult {
  enum class UndefinedRows : uint8_t { kNaN, kZeroIfMasked, kZero };

  int64_t result_rows = 0;
  int64_t heads = 0;
  int value_depth = 0;
  /// Few queries would leave most of a GPU idle, so their keys are cut into parts, which `MergeAttention` then joins.
  int parts = 1;
  UndefinedRows undefined_rows = UndefinedRows::kZeroIfMasked;
  Array sinks;     ///< Or omitted.
  Array partials;  ///< Floats of [rows, parts, 2 + features]: a maximum, a sum of weights, and the weighted values.
  Array result;

  FERRULE_ON_ANY_DEVICE float* partial(int64_t row, int64_t part) const {
    return &partials.at<float>((row * parts + part) * (2 + value_depth));
  }

  FERRULE_ON_ANY_DEVICE void store(int64_t row, int feature, float maximum, float total, float mixed) const {
    if (sinks.data) total += expf(sinks.real(row % heads * sinks.steps[0]) - maximum);
    const bool is_zero = (total == 0 && undefined_rows != UndefinedRows::kNaN) ||
                         (is_nan(total) && undefined_rows == UndefinedRows::kZero);
    result.set_real(row * value_depth + feature, is_zero ? 0 : mixed / total);
  }
};

struct MergeAttention {
  AttentionResult output;

  FERRULE_ON_ANY_DEVICE int64_t count() const { return output.result_rows * output.value_depth; }
  FERRULE_ON_ANY_DEVICE void operator()(int64_t index) const {
    const int64_t row = index / output.value_depth;
    const auto feature = static_cast<int>(index % output.value_depth);
    float maximum = -kFloatInfinity;
    for (int part = 0; part < output.parts; ++part) maximum = larger(maximum, output.partial(row, part)[0]);
    float total = 0;
    float mixed = 0;
    for (int part = 0; part < output.parts; ++part) {
      const float* const partial = output.partial(row, part);
      const float factor = expf(partial[0] - maximum);
      total += factor * partial[1];
      mixed += factor * partial[2 + feature];
    }
    output.store(row, feature, maximum, total, mixed);
  }
};

/// How a block's shared memory is laid out. A Quad holds four neighbouring queries, so each load feeds four sums.
struct AttentionTiles {
  int quads = 0;
  int keys = 0;
  int depth = 0;
  int value_depth = 0;

  FERRULE_ON_ANY_DEVICE int rows() const { return quads * Quad::kSize; }
  /// It is odd, so that neighbouring keys lie in different banks.
  FERRULE_ON_ANY_DEVICE int stride() const { return larger(depth, value_depth) | 1; }
  int64_t bytes() const {
    return int64_t{quads} * (depth + keys + value_depth + 3) * int64_t{sizeof(Quad)} +
           rows() * int64_t{sizeof(QueryRow)} + int64_t{keys} * stride() * int64_t{sizeof(float)};
  }

  struct Memory {
    FERRULE_ON_ANY_DEVICE Memory(const AttentionTiles& tiles, std::byte* start)
        : queries(reinterpret_cast<Quad*>(start)),
          weights(queries + ptrdiff_t{tiles.quads} * tiles.depth),
          mixed(weights + ptrdiff_t{tiles.quads} * tiles.keys),
          maxima(mixed + ptrdiff_t{tiles.quads} * tiles.value_depth),
          totals(maxima + tiles.quads),
          factors(totals + tiles.quads),
          rows(reinterpret_cast<QueryRow*>(factors + tiles.quads)),
          operand(reinterpret_cast<float*>(rows + tiles.rows())) {}

    Quad* queries;  ///< [quads, depth]
    Quad* weights;  ///< [quads, keys]
    Quad* mixed;    ///< [quads, value depth]
    Quad* maxima;
    Quad* totals;
    Quad* factors;  ///< By which the sums so far shrink, as the maxima have grown.
    QueryRow* rows;
    float* operand;  ///< [keys, stride]: a tile of keys, and then one of values.
  };
};

template <class Source>
struct FlashAttention {
  static constexpr int kLanes = kManyLanes;
  /// Exports mask a key with this or less.
  static constexpr float kPenalty = -1e4F;
  using Memory = AttentionTiles::Memory;
  using Tile = typename Source::Tile;

  Source source;
  AttentionTiles tiles;
  float scale = 1;
  float softcap = 0;
  /// cuDNN has computed the result, so only the tiles in which a query has all its keys masked are done again.
  bool only_mends = false;
  Array queries;  ///< Its features are dense.
  AttentionResult output;
  Fault fault;

  FERRULE_ON_ANY_DEVICE int64_t rows() const { return source.tiles(tiles.rows()) * output.parts; }
  int64_t scratch_bytes() const { return tiles.bytes(); }

  FERRULE_ON_ANY_DEVICE static float& of_row(Quad* quads, int row, int length = 1, int index = 0) {
    return quads[row / Quad::kSize * length + index].values[row % Quad::kSize];
  }

  /// Calls body(i, j) for a matrix, with neighbouring threads along j.
  template <class Block, class Body>
  FERRULE_ON_ANY_DEVICE static void for_each_cell(const Block& block, int height, int width, Body body) {
    block.for_each(int64_t{height} * width,
                   [&](int64_t cell) { body(static_cast<int>(cell) / width, static_cast<int>(cell) % width); });
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE bool has_masked_row(const Block& block, const Tile& tile, const Memory& memory) const {
    const auto is_masked = [&](int64_t index) {
      const QueryRow& row = memory.rows[index];
      for (int64_t key = row.begin; key < row.end; ++key) {
        if (source.masked(tile, row, key, 0) > kPenalty) return 0.0F;
      }
      return 1.0F;
    };
    return sum_over(block, tile.rows, is_masked) > 0;
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void score(const Block& block, const Tile& tile, const Memory& memory, int quads, int64_t first,
                                   int keys) const {
    for_each_cell(block, keys, tiles.depth, [&](int key, int feature) {
      memory.operand[key * tiles.stride() + feature] = source.key(tile, first + key, feature, fault);
    });
    for_each_cell(block, quads, keys, [&](int quad, int key) {
      Quad sums{};
      for (int feature = 0; feature < tiles.depth; ++feature)
        sums.add_scaled(memory.queries[quad * tiles.depth + feature], memory.operand[key * tiles.stride() + feature]);
      FERRULE_UNROLL
      for (int i = 0; i < Quad::kSize; ++i) {
        const QueryRow& row = memory.rows[quad * Quad::kSize + i];
        const float scaled = softcap > 0 ? softcap * tanhf(sums.values[i] * scale / softcap) : sums.values[i] * scale;
        const bool is_seen = first + key >= row.begin && first + key < row.end;
        sums.values[i] = is_seen ? source.masked(tile, row, first + key, scaled) : -kFloatInfinity;
      }
      memory.weights[quad * tiles.keys + key] = sums;
    });
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void weigh(const Block& block, const Memory& memory, int quads, int keys) const {
    for_each_cell(block, 1, quads * Quad::kSize, [&](int, int row) {
      float maximum = of_row(memory.maxima, row);
      for (int key = 0; key < keys; ++key) maximum = larger(maximum, of_row(memory.weights, row, tiles.keys, key));
      of_row(memory.factors, row) = expf(of_row(memory.maxima, row) - maximum);
      of_row(memory.maxima, row) = maximum;
    });
    for_each_cell(block, quads, keys, [&](int quad, int key) {
      Quad& weights = memory.weights[quad * tiles.keys + key];
      FERRULE_UNROLL
      for (int i = 0; i < Quad::kSize; ++i) weights.values[i] = expf(weights.values[i] - memory.maxima[quad].values[i]);
    });
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void mix(const Block& block, const Tile& tile, const Memory& memory, int quads, int64_t first,
                                 int keys) const {
    const auto accumulate = [&](Quad& target, int quad, auto value_of) {
      Quad sums{};
      for (int key = 0; key < keys; ++key) sums.add_scaled(memory.weights[quad * tiles.keys + key], value_of(key));
      FERRULE_UNROLL
      for (int i = 0; i < Quad::kSize; ++i) sums.values[i] += target.values[i] * memory.factors[quad].values[i];
      target = sums;
    };
    for_each_cell(block, keys, tiles.value_depth, [&](int key, int feature) {
      memory.operand[key * tiles.stride() + feature] = source.value(tile, first + key, feature, fault);
    });
    for_each_cell(block, quads, tiles.value_depth, [&](int quad, int feature) {
      accumulate(memory.mixed[quad * tiles.value_depth + feature], quad,
                 [&](int key) { return memory.operand[key * tiles.stride() + feature]; });
      if (feature == 0) accumulate(memory.totals[quad], quad, [](int) { return 1.0F; });
    });
  }

  template <class Block>
  FERRULE_ON_ANY_DEVICE void operator()(int64_t task, const Block& block) const {
    const Tile tile = source.tile(task / output.parts, tiles.rows());
    if (tile.rows == 0) return;
    const int64_t part = task % output.parts;
    const Memory memory(tiles, block.scratch());
    const int quads = (tile.rows + Quad::kSize - 1) / Quad::kSize;
    for_each_cell(block, 1, quads * Quad::kSize, [&](int, int row) {
      memory.rows[row] = row < tile.rows ? source.row(tile, row) : QueryRow{};
      of_row(memory.maxima, row) = std::numeric_limits<float>::lowest();
      of_row(memory.totals, row) = 0;
    });
    if (only_mends && !has_masked_row(block, tile, memory)) return;
    int64_t begin = memory.rows[0].begin;
    int64_t end = memory.rows[0].end;
    for (int row = 1; row < tile.rows; ++row) {
      begin = smaller(begin, memory.rows[row].begin);
      end = larger(end, memory.rows[row].end);
    }
    for_each_cell(block, quads * Quad::kSize, tiles.depth, [&](int row, int feature) {
      of_row(memory.queries, row, tiles.depth, feature) =
          row < tile.rows ? queries.real(memory.rows[row].query + feature) : 0;
    });
    block.for_each(int64_t{quads} * tiles.value_depth, [&](int64_t i) { memory.mixed[i] = {}; });

    // The parts take the tiles of keys in turn.
    for (int64_t first = begin + part * tiles.keys; first < end; first += int64_t{output.parts} * tiles.keys) {
      const auto keys = static_cast<int>(smaller<int64_t>(tiles.keys, end - first));
      score(block, tile, memory, quads, first, keys);
      weigh(block, memory, quads, keys);
      mix(block, tile, memory, quads, first, keys);
    }

    for_each_cell(block, tile.rows, tiles.value_depth, [&](int row, int feature) {
      const float maximum = of_row(memory.maxima, row);
      const float total = of_row(memory.totals, row);
      const float mixed = of_row(memory.mixed, row, tiles.value_depth, feature);
      if (output.parts == 1) return output.store(memory.rows[row].result, feature, maximum, total, mixed);
      float* const partial = output.partial(memory.rows[row].result, part);
      partial[2 + feature] = mixed;
      if (feature > 0) return;
      partial[0] = maximum;
      partial[1] = total;
    });
  }
};

/// Keys and values that are tensors. The steps of all arrays are for [batch, heads, positions, features or keys].
struct StridedKeys {
  struct Tile {
    int rows;
    int64_t entry;
    int64_t first_head;
    int64_t first_row;
    int64_t keys;  ///< The offsets of its matrices.
    int64_t values;
  };

  int64_t batch = 0;
  int64_t heads = 0;
  int64_t query_count = 0;
  int64_t key_count = 0;
  int64_t key_sharers = 1;
  int64_t value_sharers = 1;
  int64_t group = 1;  ///< The heads that share both.
  AttentionWindow window;
  Steps query_steps{};
  Array keys;
  Array values;
  Array condition;  ///< Where it is `hiding`, the score becomes `filler`. This and all that follow may be omitted.
  bool hiding = false;
  float filler = 0;
  std::array<Array, 2> addends;
  Array key_counts;
  Array query_offsets;

  FERRULE_ON_ANY_DEVICE int64_t tiles_of_group(int tile_rows) const {
    return (query_count * group + tile_rows - 1) / tile_rows;
  }
  FERRULE_ON_ANY_DEVICE int64_t tiles(int tile_rows) const { return batch * heads / group * tiles_of_group(tile_rows); }

  FERRULE_ON_ANY_DEVICE Tile tile(int64_t index, int tile_rows) const {
    const int64_t first_row = index % tiles_of_group(tile_rows) * tile_rows;
    const int64_t entry = index / tiles_of_group(tile_rows) * group / heads;
    const int64_t head = index / tiles_of_group(tile_rows) * group % heads;
    return {static_cast<int>(smaller<int64_t>(tile_rows, query_count * group - first_row)),
            entry,
            head,
            first_row,
            entry * keys.steps[0] + head / key_sharers * keys.steps[1],
            entry * values.steps[0] + head / value_sharers * values.steps[1]};
  }

  FERRULE_ON_ANY_DEVICE QueryRow row(const Tile& tile, int index) const {
    const int64_t query = (tile.first_row + index) / group;
    const int64_t head = tile.first_head + (tile.first_row + index) % group;
    const auto offset = [&](const Steps& steps) { return tile.entry * steps[0] + head * steps[1] + query * steps[2]; };
    const auto of_entry = [&](const Array& array, int64_t usual) {
      return array.data ? array.at<int64_t>(tile.entry * array.steps[0]) : usual;
    };
    const VisibleKeys visible =
        window.visible_keys(query_count, key_count, of_entry(key_counts, key_count), of_entry(query_offsets, 0));
    return {visible.begin(query),
            visible.end(query),
            offset(query_steps),
            (tile.entry * query_count + query) * heads + head,
            {offset(condition.steps), offset(addends[0].steps), offset(addends[1].steps)}};
  }

  FERRULE_ON_ANY_DEVICE float key(const Tile& tile, int64_t position, int feature, const Fault& /*fault*/) const {
    return keys.real(tile.keys + position * keys.steps[2] + feature * keys.steps[3]);
  }
  FERRULE_ON_ANY_DEVICE float value(const Tile& tile, int64_t position, int feature, const Fault& /*fault*/) const {
    return values.real(tile.values + position * values.steps[2] + feature * values.steps[3]);
  }

  FERRULE_ON_ANY_DEVICE float masked(const Tile& /*tile*/, const QueryRow& row, int64_t key, float score) const {
    if (condition.data && (condition.load<float>(row.masks[0] + key * condition.steps[3]) != 0) == hiding)
      score = filler;
    if (addends[0].data) score += addends[0].real(row.masks[1] + key * addends[0].steps[3]);
    if (addends[1].data) score += addends[1].real(row.masks[2] + key * addends[1].steps[3]);
    return score;
  }
};

}  // namespace ferrule::cuda
