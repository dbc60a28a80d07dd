// ImageDecoder.
#include "io/image.h"
#include "ops/input_checks.h"
#include "ops/kernel_context.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

enum class PixelFormat : uint8_t { kRgb, kBgr, kGrey };

PixelFormat pixel_format(const Attributes& attributes) {
  return static_cast<PixelFormat>(attributes.choice("pixel_format", {"RGB", "BGR", "Grayscale"}));
}

int channels_of(PixelFormat format) { return format == PixelFormat::kGrey ? 1 : 3; }

void decoder_rule(ShapeContext& context) {
  require_type(context, 0, {DataType::kUInt8});
  context.set_shape(0, {Dim(), Dim(), channels_of(pixel_format(context.attributes()))});
}

void decoder_kernel(KernelContext& context) {
  const PixelFormat format = pixel_format(context.attributes());
  Tensor image = decode_image(std::as_bytes(context.input(0).values<uint8_t>()), channels_of(format), context.limits());
  const std::span<uint8_t> samples = image.mutable_values<uint8_t>();
  for (size_t i = 0; format == PixelFormat::kBgr && i < samples.size(); i += 3) std::swap(samples[i], samples[i + 2]);
  context.set_output(0, std::move(image));
}

}  // namespace

void add_image_decoder_ops(Registry& registry) {
  registry.add({.name = "ImageDecoder",
                .attributes = "pixel_format",
                .shape_rule = decoder_rule,
                .kernel = decoder_kernel,
                .traits = kDynamic});
}

}  // namespace ferrule
