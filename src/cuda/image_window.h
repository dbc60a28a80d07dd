#pragma once

#include "cuda/lowering.h"
#include "ops/window.h"

namespace ferrule::cuda {

/// Kernels are given images of two axes. One axis is made two, and more are left to the CPU.
bool has_image_rank(const Edge* edge);
/// [N, C, W] as [N, C, 1, W].
View as_image(const View& view);
View allocate_image(Binder& binder, DataType type, const Shape& shape);
/// The view as a dense NHWC image of that type.
View dense_image(Binder& binder, const View& view, DataType type = DataType::kFloat32);
ImageSizes sizes_of(const View& image);

/// A window as cuDNN takes it, which pads both sides alike and derives the output's size. Where that does not give the
/// right window, it works on a copy of the image that has its padding already.
class ImageWindow {
 public:
  explicit ImageWindow(Window window);

  const WindowAxis& axis(size_t index) const { return axes_[index]; }
  Pair of_axes(int64_t WindowAxis::* field) const;
  Pair padding() const { return is_direct_ ? of_axes(&WindowAxis::pad_begin) : Pair{}; }
  Shape input_shape(int64_t batch, int64_t channels) const { return {batch, channels, axes_[0].input, axes_[1].input}; }
  Shape output_shape(int64_t batch, int64_t channels) const {
    return {batch, channels, axes_[0].output, axes_[1].output};
  }
  /// Of the image that cuDNN is given.
  Shape padded_shape(int64_t batch, int64_t channels) const;

  /// The dense image that cuDNN is to read.
  View pad(Binder& binder, const View& image, DataType type = DataType::kFloat32) const;
  /// The reverse, for an image that cuDNN has written. What no window reaches is 0.
  View crop(Binder& binder, const View& padded) const;

 private:
  // The parts of an image and of its padded copy that stand for each other.
  std::pair<View, View> overlap(View image, View padded) const;

  Window axes_;
  bool is_direct_ = true;
};

}  // namespace ferrule::cuda
