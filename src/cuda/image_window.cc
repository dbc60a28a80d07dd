#include "cuda/image_window.h"

namespace ferrule::cuda {
namespace {

int64_t span_of(const WindowAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }
int64_t reach_of(const WindowAxis& axis) { return (axis.output - 1) * axis.stride + span_of(axis); }

}  // namespace

bool has_image_rank(const Edge* edge) { return edge->info.rank() == 3 || edge->info.rank() == 4; }

View as_image(const View& view) {
  return view.rank() == 4 ? view : view.reshaped({view.shape[0], view.shape[1], 1, view.shape[2]}).value();
}

View allocate_image(Binder& binder, DataType type, const Shape& shape) {
  return binder.allocate(type, shape, channels_last(4));
}

View dense_image(Binder& binder, const View& view, DataType type) {
  const View image = as_image(view);
  if (image.type == type) return binder.in_order(image, channels_last(4));
  if (image.lies_in(channels_last(4))) return binder.in_order(stored_as(binder, image, type), channels_last(4));
  View copy = allocate_image(binder, type, image.shape);
  binder.copy(image, copy);
  return copy;
}

ImageSizes sizes_of(const View& image) { return {image.shape[0], image.shape[1], image.shape[2], image.shape[3]}; }

ImageWindow::ImageWindow(Window window) : axes_(std::move(window)) {
  if (axes_.size() == 1) axes_ = {WindowAxis(), axes_[0]};
  for (const WindowAxis& axis : axes_) {
    const int64_t room = axis.input + 2 * axis.pad_begin - span_of(axis);
    is_direct_ = is_direct_ && axis.input > 0 && axis.pad_begin >= 0 && axis.pad_begin < axis.taps && room >= 0 &&
                 room / axis.stride + 1 == axis.output;
  }
}

Pair ImageWindow::of_axes(int64_t WindowAxis::* field) const { return {axes_[0].*field, axes_[1].*field}; }

Shape ImageWindow::padded_shape(int64_t batch, int64_t channels) const {
  return is_direct_ ? input_shape(batch, channels) : Shape{batch, channels, reach_of(axes_[0]), reach_of(axes_[1])};
}

std::pair<View, View> ImageWindow::overlap(View image, View padded) const {
  for (size_t i = 0; i < 2; ++i) {
    const WindowAxis& axis = axes_[i];
    const int64_t first = std::max<int64_t>(0, -axis.pad_begin);
    const int64_t count = std::max<int64_t>(0, std::min(axis.input, reach_of(axis) - axis.pad_begin) - first);
    image = image.sliced(2 + i, first, count);
    padded = padded.sliced(2 + i, first + axis.pad_begin, count);
  }
  return {image, padded};
}

View ImageWindow::pad(Binder& binder, const View& image, DataType type) const {
  if (is_direct_) return dense_image(binder, image, type);
  View padded = allocate_image(binder, type, padded_shape(image.shape[0], image.shape[1]));
  const auto [source, target] = overlap(as_image(image), padded);
  if (target.size() < padded.size()) emit_fill(binder, 0, padded);
  binder.copy(source, target);
  return padded;
}

View ImageWindow::crop(Binder& binder, const View& padded) const {
  if (is_direct_) return padded;
  View image = allocate_image(binder, padded.type, input_shape(padded.shape[0], padded.shape[1]));
  const auto [target, source] = overlap(image, padded);
  if (target.size() < image.size()) emit_fill(binder, 0, image);
  binder.copy(source, target);
  return image;
}

}  // namespace ferrule::cuda
