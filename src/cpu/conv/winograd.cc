#include "cpu/conv/winograd.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/os/cpu_info.h"

namespace ferrule::cpu {
namespace {

// Points that lay a power of two apart would compete for the same sets of the cache.
constexpr int64_t kPointPadding = kMaxLanes;
// The products of this many output channels stay in the cache until they are transformed back.
constexpr int64_t kChannelsPerPart = 32;

// A part's transformed input should fit the cache, but must be tall enough to repay reading all the weights.
int64_t tiles_per_part(const GemmKernel& kernel, const WinogradFilters& filters) {
  const int64_t fitting = level2_cache_bytes() / 2 / (filters.points() * filters.depth() * int64_t{sizeof(float)});
  return std::clamp<int64_t>(fitting, 4 * kernel.tile.rows, 16 * kernel.tile.rows);
}

int64_t channel_parts_of(const PackedMatrix& weights) {
  return std::min(weights.panel_count(), ceil_div(weights.cols, kChannelsPerPart));
}

// Into how many bands to cut the tiles, so that the bands of all channel parts keep the threads busy.
int64_t best_tile_bands(const GemmKernel& kernel, int64_t tiles, int64_t channel_parts, int threads) {
  // Each band reads the weights again, which takes about as long as one register tile of rows.
  const auto time = [&](int64_t bands) {
    return ceil_div(bands * channel_parts, threads) * (ceil_div(tiles, bands) + kernel.tile.rows);
  };
  const int64_t most = std::max<int64_t>(ceil_div(tiles, kernel.tile.rows), 1);
  return std::ranges::min(std::views::iota(int64_t{1}, most + 1), {}, time);
}

// Those of the indices below `count` for which `first + index * step` lies in [0, size).
Range indices_inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  return {first >= 0 ? 0 : ceil_div(-first, step),
          first + (count - 1) * step < size ? count : ceil_div(std::max<int64_t>(size - first, 0), step)};
}

}  // namespace

/// Walks the tiles in order. Along each axis, those of one set of a dilated filter's outputs come before the next
/// set's.
class WinogradConvolution::TileCursor {
 public:
  TileCursor(const WinogradConvolution& convolution, int64_t tile) {
    for (size_t i = 3; i-- > 0;) {
      const WinogradAxis& filter = convolution.filters_.axes[i];
      const WindowAxis& window = convolution.window_.axes[i];
      Axis& axis = axes_[i];
      axis = {filter.tiles_in_a_set(window), std::min(filter.output_step(window), window.output),
              filter.output_step(window) * filter.form.outputs};
      axis.index = tile % axis.tiles_in_a_set;
      axis.set = tile / axis.tiles_in_a_set % axis.sets;
      tile /= axis.tiles_in_a_set * axis.sets;
    }
    image_ = tile;
  }

  int64_t image() const { return image_; }
  int64_t first_output(size_t axis) const { return axes_[axis].set + axes_[axis].index * axes_[axis].span; }
  /// Whether the next tile does not go on with this one's outputs along the last axis.
  bool ends_run() const { return axes_[2].index + 1 == axes_[2].tiles_in_a_set; }

  void advance() {
    for (Axis& axis : std::views::reverse(axes_)) {
      if (++axis.index < axis.tiles_in_a_set) return;
      axis.index = 0;
      if (++axis.set < axis.sets) return;
      axis.set = 0;
    }
    ++image_;
  }

 private:
  struct Axis {
    int64_t tiles_in_a_set = 1;
    int64_t sets = 1;
    int64_t span = 1;
    int64_t index = 0;
    int64_t set = 0;
  };

  std::array<Axis, 3> axes_;
  int64_t image_;
};

// The most is taken where all threads share one part, which then has the tiles of a part for each.
size_t WinogradConvolution::most_workspace(const SimdKernels& simd, const WinogradFilters& filters, int threads) {
  const PackedMatrix weights = filters.weights_layout(simd);
  const int64_t channels = filters.depth() + threads * weights.widest_part(channel_parts_of(weights));
  const int64_t each_point = threads * (tiles_per_part(*weights.kernel, filters) * channels + 2 * kPointPadding);
  return static_cast<size_t>(filters.points() * each_point) * sizeof(float);
}

WinogradConvolution::WinogradConvolution(const SimdKernels& simd, const ImageWindow& window,
                                         const WinogradFilters& filters, int threads)
    : window_(window), filters_(filters), weights_(filters.weights_layout(simd)), tiles_(filters.tiles(window)) {
  const int64_t part_size = tiles_per_part(*weights_.kernel, filters);
  channel_parts_ = channel_parts_of(weights_);
  // With few tiles and many weights or threads, those share the transformed input and divide the weights.
  const int64_t rows = weights_.kernel->tile.rows;
  if (tiles_ >= part_size * threads || (channel_parts_ < 2 * int64_t{threads} && tiles_ >= 2 * rows * threads))
    tile_parts_ = std::min(round_up(ceil_div(tiles_, part_size), threads), ceil_div(tiles_, rows));
  if (tile_parts_ == 1) tile_bands_ = best_tile_bands(*weights_.kernel, tiles_, channel_parts_, threads);
  max_tiles_ = ceil_div(tiles_, tile_parts_);
  max_channels_ = weights_.widest_part(channel_parts_);
}

int64_t WinogradConvolution::input_point_stride() const { return max_tiles_ * filters_.depth() + kPointPadding; }
int64_t WinogradConvolution::output_point_stride() const { return max_tiles_ * max_channels_ + kPointPadding; }

size_t WinogradConvolution::scratch_bytes() const {
  const int64_t each_point = output_point_stride() + (tile_parts_ == 1 ? 0 : input_point_stride());
  return static_cast<size_t>(filters_.points() * each_point) * sizeof(float);
}

void WinogradConvolution::transform_input(const SimdKernels& simd, const float* input, Range tiles,
                                          float* points) const {
  const size_t down = filters_.down();
  const size_t across = filters_.across();
  const int64_t depth = filters_.depth();
  std::array<WinogradTile::Side, 3> sides{};
  WinogradTile tile{.channels = filters_.inputs, .point_stride = input_point_stride()};
  for (int64_t index = 0; index < filters_.pieces(); ++index) {
    const std::array<int64_t, 3> piece = filters_.piece_at(index);
    const std::array taps{filters_.axes[0].tap(piece[0], 0), filters_.axes[1].tap(piece[1], 0),
                          filters_.axes[2].tap(piece[2], 0)};
    TileCursor cursor(*this, tiles.begin);
    for (int64_t row = 0; row < tiles.size(); ++row, cursor.advance()) {
      tile.offset = cursor.image() * window_.batch_stride;
      for (size_t i = 0; i < 3; ++i) {
        const WindowAxis& axis = window_.axes[i];
        const int64_t first = axis.position(cursor.first_output(i), taps[i]);
        const int64_t step = axis.stride * axis.dilation;
        sides[i] = {filters_.axes[i].form, indices_inside(first, step, filters_.axes[i].points(), axis.input),
                    step * window_.strides[i]};
        tile.offset += first * window_.strides[i];
      }
      tile.down = sides[down];
      tile.across = sides[across];
      if (const Range third = sides[3 - down - across].inside; third.size() <= 0) tile.across.inside = {};
      simd.winograd_input(tile, input, points + row * depth + index * filters_.inputs);
    }
  }
}

// The rest of the epilogue takes at once `count` tiles that follow one another along the last axis.
void WinogradConvolution::finish_run(const SimdKernels& simd, const ConvolutionOperands& operands,
                                     const Epilogue& epilogue, const TileCursor& last, int64_t count,
                                     Range channels) const {
  std::array<int64_t, 3> firsts{};
  std::array<int64_t, 3> steps{};
  std::array<int64_t, 3> counts{};
  for (size_t i = 0; i < 3; ++i) {
    const int64_t outputs = filters_.axes[i].form.outputs;
    const int64_t tiles = i == 2 ? count : 1;
    steps[i] = filters_.axes[i].output_step(window_.axes[i]);
    firsts[i] = last.first_output(i) - (tiles - 1) * outputs * steps[i];
    counts[i] = indices_inside(firsts[i], steps[i], tiles * outputs, window_.axes[i].output).end;
  }
  for (int64_t z = 0; z < counts[0] && counts[2] > 0; ++z) {
    for (int64_t y = 0; y < counts[1]; ++y) {
      const int64_t layer = last.image() * window_.axes[0].output + firsts[0] + z * steps[0];
      const int64_t pixel =
          (layer * window_.axes[1].output + firsts[1] + y * steps[1]) * window_.axes[2].output + firsts[2];
      Operands here = operands.epilogue.from(pixel, channels.begin);
      for (MatrixOperand& operand : here) operand.row_stride *= steps[2];
      const MutableRows& output = operands.output;
      epilogue.finish(simd, here, counts[2], channels.size(),
                      {output.data + pixel * output.stride + channels.begin, output.stride * steps[2]});
    }
  }
}

void WinogradConvolution::convolve(const SimdKernels& simd, const ConvolutionOperands& operands,
                                   const Epilogue& epilogue, Range tiles, int64_t channel_part, const float* points,
                                   float* products) const {
  const Range channels = weights_.part(channel_parts_, channel_part);
  const PackedMatrix weights = weights_.at(operands.weights).columns(channels);
  const int64_t depth = filters_.depth();
  GemmBlock block{.rows = tiles.size(), .b = weights.rows({0, depth})};
  for (int64_t point = 0, count = filters_.points(); point < count; ++point) {
    const PackedMatrix next = weights.rows({(point + 1) * depth, (point + 2) * depth});
    block.a = {points + point * input_point_stride(), depth};
    block.next_b = point + 1 < count ? next.data : weights.item(1).data;
    block.c = {products + point * output_point_stride(), max_channels_};
    multiply(block);
    block.b = next;
  }

  const float* const bias = epilogue.addend(0, operands.epilogue.from(0, channels.begin)).data;
  std::array<WinogradTile::Side, 3> sides{};
  WinogradTile tile{.channels = channels.size(), .point_stride = output_point_stride()};
  TileCursor cursor(*this, tiles.begin);
  for (int64_t row = 0, finished = 0; row < tiles.size(); ++row, cursor.advance()) {
    int64_t stride = operands.output.stride;
    tile.offset = channels.begin;
    for (size_t i = 3; i-- > 0; stride *= window_.axes[i].output) {
      const WinogradForm form = filters_.axes[i].form;
      const int64_t step = filters_.axes[i].output_step(window_.axes[i]);
      sides[i] = {form, indices_inside(cursor.first_output(i), step, form.outputs, window_.axes[i].output),
                  step * stride};
      tile.offset += cursor.first_output(i) * stride;
    }
    tile.offset += cursor.image() * stride;
    tile.down = sides[filters_.down()];
    tile.across = sides[filters_.across()];
    simd.winograd_output(tile, products + row * max_channels_, bias, epilogue.clamp(), operands.output.data);
    if (epilogue.has_rest() && (cursor.ends_run() || row + 1 == tiles.size()))
      finish_run(simd, operands, epilogue, cursor, row + 1 - std::exchange(finished, row + 1), channels);
  }
}

void WinogradConvolution::run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue,
                              std::byte* shared_memory) const {
  const SimdKernels& simd = cores.simd;
  auto* const shared = reinterpret_cast<float*>(shared_memory);
  if (tile_parts_ == 1) {
    cores.threads.for_ranges(tiles_, grain_for(filters_.points() * filters_.depth()),
                             [&](int64_t begin, int64_t end, int) {
                               transform_input(simd, operands.input, {begin, end}, shared + begin * filters_.depth());
                             });
    return cores.threads.for_each(channel_parts_ * tile_bands_, [&](int64_t task, int worker) {
      const Range tiles = part_of(tiles_, tile_bands_, task % tile_bands_);
      convolve(simd, operands, epilogue, tiles, task / tile_bands_, shared + tiles.begin * filters_.depth(),
               cores.scratch(worker));
    });
  }
  cores.threads.for_each(tile_parts_, [&](int64_t tile_part, int worker) {
    const Range tiles = part_of(tiles_, tile_parts_, tile_part);
    float* const products = cores.scratch(worker);
    float* const points = products + filters_.points() * output_point_stride();
    transform_input(simd, operands.input, tiles, points);
    for (int64_t part = 0; part < channel_parts_; ++part) {
      convolve(simd, operands, epilogue, tiles, part, points, products);
    }
  });
}

}  // namespace ferrule::cpu
