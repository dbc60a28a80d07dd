#include "cpu/conv/winograd.h"

#include <algorithm>
#include <ranges>

#include "core/os/cpu_info.h"

namespace ferrule::cpu {
namespace {

// Points that lay a power of two apart would compete for the same sets of the cache.
constexpr int64_t kPointPadding = kMaxLanes;
// The products of this many output channels stay in the cache until they are transformed back.
constexpr int64_t kChannelsPerPart = 32;

// A part's transformed input should fit the cache, but must be tall enough to repay reading all the weights.
int64_t tiles_per_part(const GemmKernel& kernel, const WinogradConvolution::Filters& filters) {
  const int64_t fitting = level2_cache_bytes() / 2 / (filters.points() * filters.inputs * int64_t{sizeof(float)});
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

}  // namespace

std::optional<int> WinogradConvolution::best_tile_size(const SimdKernels& simd, int64_t inputs, int64_t outputs,
                                                       int64_t height, int64_t width, Accuracy accuracy) {
  if (inputs % simd.lanes != 0 || outputs % simd.lanes != 0) return std::nullopt;
  // Costs are in multiply-adds. Weights come from memory while others are in use, so only part of that time is added.
  constexpr double kCostOfLoadingAWeight = 14;
  constexpr double kCostOfTransformingAValue = 10;
  const auto cost = [&](int64_t points, int64_t tiles, double transforms) {
    const auto count = static_cast<double>(tiles);
    const double per_weight = std::max(count, kCostOfLoadingAWeight) + kCostOfLoadingAWeight / 4;
    return static_cast<double>(points) * (per_weight * static_cast<double>(inputs * outputs) +
                                          transforms * count * static_cast<double>(inputs + outputs));
  };
  const GemmShape direct{1, height * width, outputs, 9 * inputs, 9};
  const PackedMatrix fastest = with_cheapest_kernel(
      simd,
      rounded_layout(simd, direct.depth, outputs, accuracy, WeightType::kFloat32, /*may_balance=*/true, direct.taps),
      direct.rows);
  const double direct_share =
      fastest.kernel->cost(direct) / matrix_layout(simd, direct.depth, outputs).kernel->cost(direct);
  // A gain of under a tenth is not worth the memory.
  double least = 0.9 * direct_share * cost(9, height * width, 0);
  std::optional<int> best;
  for (const int size : {2, 4}) {
    const int64_t tiles = ceil_div(height, size) * ceil_div(width, size);
    const double candidate = cost(Filters{.tile_size = size}.points(), tiles, kCostOfTransformingAValue);
    if (candidate < least) {
      least = 0.9 * candidate;
      best = size;
    }
  }
  return best;
}

// The most is taken where all threads share one part, which then has the tiles of a part for each.
size_t WinogradConvolution::most_workspace(const SimdKernels& simd, const Filters& filters, int threads) {
  const PackedMatrix weights = weights_layout(simd, filters);
  const int64_t channels = filters.inputs + threads * weights.widest_part(channel_parts_of(weights));
  const int64_t each_point = threads * (tiles_per_part(*weights.kernel, filters) * channels + 2 * kPointPadding);
  return static_cast<size_t>(filters.points() * each_point) * sizeof(float);
}

PackedMatrix WinogradConvolution::weights_layout(const SimdKernels& simd, const Filters& filters) {
  return matrix_layout(simd, filters.points() * filters.inputs, filters.outputs);
}

WinogradConvolution::WinogradConvolution(const SimdKernels& simd, const ImageWindow& window, const Filters& filters,
                                         int threads)
    : window_(window),
      filters_(filters),
      weights_(weights_layout(simd, filters)),
      tiles_down_(ceil_div(window.axes[1].output, filters.tile_size)),
      tiles_across_(ceil_div(window.axes[2].output, filters.tile_size)),
      tiles_(window.batch * tiles_down_ * tiles_across_) {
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

int64_t WinogradConvolution::input_point_stride() const { return max_tiles_ * filters_.inputs + kPointPadding; }
int64_t WinogradConvolution::output_point_stride() const { return max_tiles_ * max_channels_ + kPointPadding; }

size_t WinogradConvolution::scratch_bytes() const {
  const int64_t each_point = output_point_stride() + (tile_parts_ == 1 ? 0 : input_point_stride());
  return static_cast<size_t>(filters_.points() * each_point) * sizeof(float);
}

WinogradConvolution::Place WinogradConvolution::place_of(int64_t tile) const {
  return {tile / tiles_across_ / tiles_down_, tile / tiles_across_ % tiles_down_ * filters_.tile_size,
          tile % tiles_across_ * filters_.tile_size};
}

void WinogradConvolution::transform_input(const SimdKernels& simd, const float* input, int64_t tile,
                                          float* points) const {
  const Place place = place_of(tile);
  simd.winograd_input({.size = filters_.tile_size,
                       .channels = filters_.inputs,
                       .top = place.top - window_.axes[1].pad_begin,
                       .left = place.left - window_.axes[2].pad_begin,
                       .height = window_.axes[1].input,
                       .width = window_.axes[2].input,
                       .row_stride = window_.strides[1],
                       .pixel_stride = window_.strides[2],
                       .point_stride = input_point_stride()},
                      input + place.image * window_.batch_stride, points);
}

void WinogradConvolution::convolve(const SimdKernels& simd, const ConvolutionOperands& operands,
                                   const Epilogue& epilogue, Range tiles, int64_t channel_part, const float* points,
                                   float* products) const {
  const Range channels = weights_.part(channel_parts_, channel_part);
  const PackedMatrix weights = weights_.at(operands.weights).columns(channels);
  GemmBlock block{.rows = tiles.size(), .b = weights.rows({0, filters_.inputs})};
  for (int64_t point = 0; point < filters_.points(); ++point) {
    const PackedMatrix next = weights.rows({(point + 1) * filters_.inputs, (point + 2) * filters_.inputs});
    block.a = {points + point * input_point_stride(), filters_.inputs};
    block.next_b = point + 1 < filters_.points() ? next.data : weights.item(1).data;
    block.c = {products + point * output_point_stride(), max_channels_};
    multiply(block);
    block.b = next;
  }

  const int64_t height = window_.axes[1].output;
  const int64_t width = window_.axes[2].output;
  const int64_t stride = operands.output.stride;
  const float* const bias = epilogue.addend(0, operands.epilogue.from(0, channels.begin)).data;
  for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const Place place = place_of(tile);
    const int64_t first_pixel = place.image * height * width;
    float* const image = operands.output.data + first_pixel * stride + channels.begin;
    simd.winograd_output({.size = filters_.tile_size,
                          .channels = channels.size(),
                          .top = place.top,
                          .left = place.left,
                          .height = height,
                          .width = width,
                          .row_stride = width * stride,
                          .pixel_stride = stride,
                          .point_stride = output_point_stride()},
                         products + (tile - tiles.begin) * max_channels_, bias, epilogue.clamp(), image);
    // The rest of the epilogue takes a whole run of tiles at once.
    const int64_t right = std::min(place.left + filters_.tile_size, width);
    if (right < width && tile + 1 < tiles.end) continue;
    const int64_t left = std::max<int64_t>(0, place.left - (tile - tiles.begin) * filters_.tile_size);
    for (int64_t y = place.top; y < std::min(place.top + filters_.tile_size, height); ++y) {
      epilogue.finish(simd, operands.epilogue.from(first_pixel + y * width + left, channels.begin), right - left,
                      channels.size(), {image + (y * width + left) * stride, stride});
    }
  }
}

void WinogradConvolution::run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue,
                              std::byte* shared_memory) const {
  const SimdKernels& simd = cores.simd;
  auto* const shared = reinterpret_cast<float*>(shared_memory);
  if (tile_parts_ == 1) {
    cores.threads.for_ranges(tiles_, grain_for(filters_.points() * filters_.inputs),
                             [&](int64_t begin, int64_t end, int) {
                               for (int64_t tile = begin; tile < end; ++tile) {
                                 transform_input(simd, operands.input, tile, shared + tile * filters_.inputs);
                               }
                             });
    return cores.threads.for_each(channel_parts_ * tile_bands_, [&](int64_t task, int worker) {
      const Range tiles = part_of(tiles_, tile_bands_, task % tile_bands_);
      convolve(simd, operands, epilogue, tiles, task / tile_bands_, shared + tiles.begin * filters_.inputs,
               cores.scratch(worker));
    });
  }
  cores.threads.for_each(tile_parts_, [&](int64_t tile_part, int worker) {
    const Range tiles = part_of(tiles_, tile_parts_, tile_part);
    float* const products = cores.scratch(worker);
    float* const points = products + filters_.points() * output_point_stride();
    for (int64_t i = 0; i < tiles.size(); ++i) {
      transform_input(simd, operands.input, tiles.begin + i, points + i * filters_.inputs);
    }
    for (int64_t part = 0; part < channel_parts_; ++part) {
      convolve(simd, operands, epilogue, tiles, part, points, products);
    }
  });
}

}  // namespace ferrule::cpu
