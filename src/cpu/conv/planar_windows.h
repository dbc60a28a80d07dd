// Windows over images whose channels lie apart, each in a plane of its own. The vectors then run along the pixels,
// which suits images of a few channels, and small groups.
#pragma once

#include "cpu/common/cores.h"
#include "cpu/conv/image.h"

namespace ferrule::cpu {

/// Cuts the output into tiles, and stages the input of each with its padding written out and its strides dealt into
/// phases. What a tap reads for the whole tile is then one run of memory, in which rows are `pitch` apart.
class PlanarWindows {
 public:
  struct Tile {
    int64_t image;
    int64_t layer;
    Range rows;
    Range cols;
  };

  /// `channels` are staged together. The window's last stride must be 1.
  PlanarWindows(const ImageWindow& window, int64_t channels);

  const ImageWindow& window() const { return window_; }
  int64_t tile_count() const;
  Tile tile_at(int64_t index) const;
  int64_t pitch() const { return pitch_; }
  /// The length of a tap's run, and its bound over all tiles. Up to a vector more may be read.
  int64_t run_length(const Tile& tile) const { return (tile.rows.size() - 1) * pitch_ + tile.cols.size(); }
  int64_t longest_run() const { return tile_rows_ * pitch_; }
  /// The row of the output, counted through all planes, at which a tile starts in one channel of so many.
  int64_t first_output_row(const Tile& tile, int64_t channel, int64_t channels) const;

  /// About the cycles that staging and writing out all tiles take, and the floats in their runs. Staging is infinitely
  /// slow where it would need too much memory.
  double cycles_to_stage() const;
  double cycles_to_write_a_plane() const;
  double floats_in_runs() const { return static_cast<double>(tile_count()) * static_cast<double>(longest_run()); }

  size_t scratch_bytes() const;
  /// Returns the start of each run, by channel and then by tap. `input` is the first of the channels in the first
  /// image.
  const float* const* stage(const float* input, int64_t channel_stride, const Tile& tile, float padding,
                            std::byte* scratch) const;

 private:
  // Tap `t` of an axis reads the phase `t * dilation % stride`, from position `t * dilation / stride` on.
  struct Phases {
    explicit Phases(const WindowAxis& axis);

    int64_t spacing;  // Between the phases that any tap reads.
    int64_t count;
    int64_t reach;
  };

  int64_t plane_count() const { return channels_ * window_.axes[0].taps * down_.count * across_.count; }
  int64_t plane_size() const { return (tile_rows_ + down_.reach) * pitch_; }
  void stage_plane(const float* source, int64_t top, int64_t left, int64_t rows, float padding, float* plane) const;

  ImageWindow window_;
  int64_t channels_;
  Phases down_;
  Phases across_;
  int64_t col_parts_;
  int64_t pitch_;
  int64_t row_parts_;
  int64_t tile_rows_;
};

}  // namespace ferrule::cpu
