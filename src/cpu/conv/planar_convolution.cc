#include "cpu/conv/planar_convolution.h"

#include <algorithm>

namespace ferrule::cpu {

double PlanarConvolution::flops() const {
  return GemmShape{groups_, windows_.window().output_pixels(), outputs_, depth()}.flops();
}

double PlanarConvolution::cycles(const SimdKernels& simd) const {
  // A load that is not aligned takes a cycle, and serves several filters.
  const auto outputs = static_cast<double>(outputs_);
  const double each_vector = std::max(0.55 * outputs, static_cast<double>(ceil_div(outputs_, kPlanarFiltersAtOnce)));
  const double vectors = windows_.floats_in_runs() / static_cast<double>(simd.lanes) * static_cast<double>(depth());
  return static_cast<double>(groups_) *
         (windows_.cycles_to_stage() + vectors * each_vector + outputs * windows_.cycles_to_write_a_plane());
}

size_t PlanarConvolution::scratch_bytes() const {
  return windows_.scratch_bytes() + static_cast<size_t>(kPlanarFiltersAtOnce * sums_stride()) * sizeof(float);
}

void PlanarConvolution::run(const Cores& cores, const ConvolutionOperands& operands, const Epilogue& epilogue) const {
  const int64_t tiles = windows_.tile_count();
  const auto run_task = [&](int64_t group, const PlanarWindows::Tile& tile, std::byte* scratch) {
    const float* const* runs =
        windows_.stage(operands.input + group * inputs_ * channel_stride_, channel_stride_, tile, 0, scratch);
    const MutableRows sums{reinterpret_cast<float*>(scratch + windows_.scratch_bytes()), sums_stride()};
    for (int64_t first = group * outputs_, end = first + outputs_; first < end; first += kPlanarFiltersAtOnce) {
      const int64_t count = std::min(kPlanarFiltersAtOnce, end - first);
      const Rows filters{static_cast<const float*>(operands.weights) + first * depth(), depth()};
      cores.simd.convolve_planes(runs, depth(), filters, count, windows_.run_length(tile), sums);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = windows_.first_output_row(tile, first + i, groups_ * outputs_);
        const MutableRows target{operands.output.data + row * operands.output.stride + tile.cols.begin,
                                 operands.output.stride};
        copy_rows(cores.simd, {sums.data + i * sums.stride, windows_.pitch()}, tile.rows.size(), tile.cols.size(),
                  target);
        epilogue.finish(cores.simd, operands.epilogue.from(row, tile.cols.begin), tile.rows.size(), tile.cols.size(),
                        target);
      }
    }
  };
  const int64_t grain = grain_for(windows_.longest_run() * (inputs_ + outputs_ + depth() * outputs_ / 4));
  cores.threads.for_ranges(groups_ * tiles, grain, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t task = begin; task < end; ++task)
      run_task(task / tiles, windows_.tile_at(task % tiles), cores.scratch<std::byte>(worker));
  });
}

}  // namespace ferrule::cpu
