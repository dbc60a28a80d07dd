#include "io/image_input.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/data_type.h"
#include "core/strided.h"
#include "io/exif.h"
#include "io/image.h"
#include "io/numbers.h"

namespace ferrule {
namespace {

/// What the model's input says of the picture. Sizes that it leaves open are negative.
struct Frame {
  ImageLayout layout = ImageLayout::kChannelsFirst;
  int64_t channels = 3;
  ImageSize size{Dimension::kDynamic, Dimension::kDynamic};
  size_t rank = 4;
};

Frame frame_of(const ValueSpec& input, std::optional<ImageLayout> layout) {
  Frame frame{.layout = layout.value_or(ImageLayout::kChannelsFirst)};
  if (!input.shape) return frame;
  frame.rank = input.shape->size();
  check(frame.rank >= 3, "a picture needs axes for its height, width and channels, but the input is {}", input);
  const std::span<const Dimension> axes = std::span(*input.shape).last(3);
  const auto counts_channels = [](const Dimension& axis) { return axis.size == 1 || axis.size == 3 || axis.size == 4; };
  if (!layout && !counts_channels(axes[0]) && counts_channels(axes[2])) frame.layout = ImageLayout::kChannelsLast;
  const bool channels_first = frame.layout == ImageLayout::kChannelsFirst;
  const Dimension& channels = axes[channels_first ? 0 : 2];
  check(counts_channels(channels) || channels.size == Dimension::kDynamic,
        "a picture has 1, 3 or 4 channels, but the input is {}", input);
  if (channels.size != Dimension::kDynamic) frame.channels = channels.size;
  frame.size = {.width = axes[channels_first ? 2 : 1].size, .height = axes[channels_first ? 1 : 0].size};
  return frame;
}

// Dropping the opacity would show what the file hides, which is mostly black, and often the colour of the ink too.
Tensor laid_on(float background, const Tensor& image) {
  constexpr float kOpaque = 255;
  const int64_t colours = image.dim(2) - 1;
  Tensor result = Tensor::empty(DataType::kFloat32, {image.dim(0), image.dim(1), colours});
  float* next = result.mutable_values<float>().data();
  for (std::span rest = image.values<uint8_t>(); !rest.empty(); rest = rest.subspan(colours + 1)) {
    const float opacity = static_cast<float>(rest[colours]) / kOpaque;
    for (const uint8_t colour : rest.first(colours))
      *next++ = opacity * static_cast<float>(colour) + (1 - opacity) * background;
  }
  return result;
}

Tensor as_seen(std::span<const std::byte> file, int64_t channels, float background) {
  const bool keeps_opacity = channels == 4;
  const Tensor stored = decode_image(file, static_cast<int>(keeps_opacity ? channels : channels + 1));
  const Tensor image = upright(stored, {reinterpret_cast<const char*>(file.data()), file.size()});
  return keeps_opacity ? converted(image, DataType::kFloat32) : laid_on(background, image);
}

// Resizes the central `extent` of an axis, with a triangle that is widened to cover all that a pixel stands for.
Tensor resample(const Tensor& image, size_t axis, double extent, int64_t length) {
  const int64_t old_length = image.shape()[axis];
  const int64_t outer = size_between(image.shape(), 0, axis);
  const int64_t inner = size_between(image.shape(), axis + 1, image.shape().size());
  Shape shape = image.shape();
  shape[axis] = length;
  Tensor result = Tensor::zeros(DataType::kFloat32, shape);
  const float* source = image.values<float>().data();
  float* target = result.mutable_values<float>().data();
  const double step = extent / static_cast<double>(length);
  const double radius = std::max(step, 1.0);
  for (int64_t i = 0; i < length; ++i) {
    const double centre = (static_cast<double>(old_length) - extent) / 2 + (static_cast<double>(i) + 0.5) * step - 0.5;
    const int64_t first = std::max<int64_t>(std::llround(std::ceil(centre - radius)), 0);
    const int64_t last = std::min<int64_t>(std::llround(std::floor(centre + radius)), old_length - 1);
    const auto weight = [&](int64_t j) { return 1 - std::abs(static_cast<double>(j) - centre) / radius; };
    double total = 0;
    for (int64_t j = first; j <= last; ++j) total += weight(j);
    for (int64_t row = 0; row < outer; ++row) {
      for (int64_t j = first; j <= last; ++j) {
        const auto share = static_cast<float>(weight(j) / total);
        for (int64_t k = 0; k < inner; ++k) {
          target[(row * length + i) * inner + k] += share * source[(row * old_length + j) * inner + k];
        }
      }
    }
  }
  return result;
}

Tensor resized(const Tensor& image, ImageSize size, bool crop) {
  check(size.width > 0 && size.height > 0, "cannot resize a picture to {}x{}", size.width, size.height);
  auto height = static_cast<double>(image.dim(0));
  auto width = static_cast<double>(image.dim(1));
  if (crop) {
    const double aspect = static_cast<double>(size.width) / static_cast<double>(size.height);
    width = std::min(width, height * aspect);
    height = width / aspect;
  }
  return resample(resample(image, 0, height, size.height), 1, width, size.width);
}

void normalize(Tensor& image, const ImageOptions& options, DataType type) {
  const auto channels = static_cast<size_t>(image.dim(2));
  for (const std::vector<float>* values : {&options.mean, &options.deviation}) {
    check(values->size() == 1 || values->size() == channels,
          "the mean and the deviation need 1 or {} values each, but one has {}", channels, values->size());
  }
  check(std::ranges::count(options.deviation, 0.0F) == 0, "the deviation cannot be 0");
  const float scale = options.scale.value_or(is_float(type) ? 1.0F / 255 : 1.0F);
  const std::span<float> elements = image.mutable_values<float>();
  for (size_t i = 0; i < elements.size(); ++i) {
    if (options.bgr && channels >= 3 && i % channels == 0) std::swap(elements[i], elements[i + 2]);
    elements[i] =
        (elements[i] * scale - options.mean[i % options.mean.size()]) / options.deviation[i % options.deviation.size()];
    if (!is_float(type)) elements[i] = std::round(elements[i]);
  }
}

Tensor channels_first(Tensor image) {
  const Shape& shape = image.shape();
  const Strides& strides = image.strides();
  return Tensor::borrow(image.type(), {shape[2], shape[0], shape[1]}, image.mutable_data(),
                        {strides[2], strides[0], strides[1]})
      .clone();
}

}  // namespace

Tensor image_input(std::span<const std::byte> file, const ValueSpec& input, const ImageOptions& options) {
  const Frame frame = frame_of(input, options.layout);
  Tensor image = as_seen(file, frame.channels, options.background);
  const ImageSize declared{.width = frame.size.width < 0 ? image.dim(1) : frame.size.width,
                           .height = frame.size.height < 0 ? image.dim(0) : frame.size.height};
  image = resized(image, options.size.value_or(declared), options.crop);
  const DataType type = input.type == DataType::kUndefined ? DataType::kFloat32 : input.type;
  normalize(image, options, type);
  if (frame.layout == ImageLayout::kChannelsFirst) image = channels_first(image);
  Shape shape = image.shape();
  while (shape.size() < frame.rank) shape.insert(shape.begin(), 1);
  return with_type(image.reshaped(shape), type);
}

}  // namespace ferrule
