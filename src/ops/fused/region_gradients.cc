#include "ops/fused/region_gradients.h"

#include "core/data_type.h"
#include "core/integer_math.h"
#include "ops/fused/fused.h"
#include "ops/kernel_tools.h"
#include "ops/shape_context.h"
#include "ops/standard/regions.h"

namespace ferrule {
namespace {

template <class Own>
struct WithDirection : Own, RegionGradientAttributes {
  void read(AttributeReader& read) {
    Own::read(read);
    RegionGradientAttributes::read(read);
  }
};

/// Moves values along the links between pixels and bins, in either direction, for some channels of one region.
template <class T>
struct RegionLinks {
  const T* plane(int64_t channel) const { return images + image + channel * plane_size; }
  void add(int64_t channel, int64_t bin, int64_t pixel, T weight) const {
    const int64_t in_images = image + channel * plane_size + pixel;
    const int64_t in_bins = bins + channel * area + bin;
    to[is_transposed ? in_bins : in_images] += weight * from[is_transposed ? in_images : in_bins];
  }

  const T* from;
  T* to;
  bool is_transposed;
  const T* images;
  int64_t plane_size;
  int64_t area;
  int64_t image;  // The offsets of the first channel.
  int64_t bins;
  int64_t channels;
};

// Regions overlap, so threads divide the channels.
template <class T>
void for_each_region(KernelContext& context, FunctionRef<int64_t(int64_t)> image_of,
                     FunctionRef<void(int64_t, const RegionLinks<T>&)> visit) {
  constexpr int64_t kChannelsOfATask = 16;
  const bool is_transposed = context.attributes().as<RegionGradientAttributes>().is_transposed;
  const Tensor& x = context.input(1);
  const Tensor& bins = is_transposed ? context.output() : context.input(0);
  fill(context.output());
  T* const to = context.output().mutable_values<T>().data();
  const int64_t area = bins.dim(2) * bins.dim(3);
  const int64_t plane_size = x.dim(2) * x.dim(3);
  for_each_item(context, ceil_div(x.dim(1), kChannelsOfATask), bins.dim(0) * area * kChannelsOfATask,
                [&](int64_t task, int /*worker*/) {
                  const int64_t first = task * kChannelsOfATask;
                  for (int64_t region = 0; region < bins.dim(0); ++region) {
                    context.check_cancelled();
                    visit(region,
                          {context.input(0).values<T>().data(), to, is_transposed, x.values<T>().data(), plane_size,
                           area, (checked_image(x, region, image_of(region)) * x.dim(1) + first) * plane_size,
                           (region * x.dim(1) + first) * area, std::min(kChannelsOfATask, x.dim(1) - first)});
                  }
                });
}

template <class T>
void link_all_samples(const AlignedRegion<T>& region, int64_t bin, const RegionLinks<T>& links) {
  const T share = 1 / static_cast<T>(region.samples_in_a_bin());
  for (int64_t index = 0; index < region.samples_in_a_bin(); ++index) {
    const std::optional<BilinearSample<T>> sample = region.sample(bin, index);
    for (int64_t channel = 0; sample && channel < links.channels; ++channel) {
      for (size_t k = 0; k < 4; ++k) links.add(channel, bin, sample->pixels[k], sample->weights[k] * share);
    }
  }
}

// A sample outside the image counts as 0, which its weights of 0 give.
template <class T>
void link_greatest_term(const AlignedRegion<T>& region, int64_t bin, const RegionLinks<T>& links, int64_t channel) {
  std::optional<T> greatest;
  int64_t pixel = 0;
  T weight = 0;
  for (int64_t index = 0; index < region.samples_in_a_bin(); ++index) {
    const BilinearSample<T> sample = region.sample(bin, index).value_or(BilinearSample<T>());
    for (size_t k = 0; k < 4; ++k) {
      const T term = sample.weights[k] == 0 ? 0 : sample.weights[k] * links.plane(channel)[sample.pixels[k]];
      if (!greatest || term > *greatest)
        std::tie(greatest, pixel, weight) = std::tuple(term, sample.pixels[k], sample.weights[k]);
    }
  }
  if (weight != 0) links.add(channel, bin, pixel, weight);
}

void roi_align_gradient_kernel(KernelContext& context) {
  const auto settings = context.attributes().as<RoiAlignAttributes>();
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> {
    const auto image_of = [&](int64_t region) { return context.input(3).values<int64_t>()[region]; };
    for_each_region<T>(context, image_of, [&](int64_t index, const RegionLinks<T>& links) {
      const AlignedRegion<T> region(settings, context.input(1).shape(), &context.input(2).values<T>()[4 * index]);
      for (int64_t bin = 0; bin < links.area; ++bin) {
        if (settings.mode == RoiAlignAttributes::Mode::kAverage) {
          link_all_samples(region, bin, links);
        } else {
          for (int64_t channel = 0; channel < links.channels; ++channel)
            link_greatest_term(region, bin, links, channel);
        }
      }
    });
  });
}

void roi_pool_gradient_kernel(KernelContext& context) {
  const auto settings = context.attributes().as<MaxRoiPoolAttributes>();
  dispatch(FloatTypes{}, context.output().type(), [&]<class T> {
    const std::span<const T> regions = context.input(2).values<T>();
    const auto image_of = [&](int64_t index) { return static_cast<int64_t>(scaled_coordinate(regions[5 * index], 1)); };
    for_each_region<T>(context, image_of, [&](int64_t index, const RegionLinks<T>& links) {
      for (int64_t channel = 0; channel < links.channels; ++channel) {
        for (int64_t bin = 0; bin < links.area; ++bin) {
          const int64_t pixel =
              greatest_in_bin(settings, context.input(1).shape(), links.plane(channel), &regions[5 * index + 1], bin);
          if (pixel >= 0) links.add(channel, bin, pixel, 1);
        }
      }
    });
  });
}

void set_gradient_shape(ShapeContext& context, int64_t height, int64_t width) {
  const Dims& images = context.shape(1, 4);
  const bool is_transposed = context.attributes().as<RegionGradientAttributes>().is_transposed;
  context.set_shape(0, is_transposed ? Dims{context.input(2).dim(0), images[1], height, width} : images);
}

}  // namespace

void add_region_gradient_ops(Registry& registry) {
  registry.add({.domain = kFusedDomain,
                .name = kRoiAlignGradient,
                .inputs = 4,
                .attributes = typed<WithDirection<RoiAlignAttributes>>,
                .shape_rule =
                    [](ShapeContext& context) {
                      const auto settings = context.attributes().as<RoiAlignAttributes>();
                      set_gradient_shape(context, settings.height, settings.width);
                    },
                .kernel = roi_align_gradient_kernel,
                .traits = kWidens});
  registry.add({.domain = kFusedDomain,
                .name = kMaxRoiPoolGradient,
                .inputs = 3,
                .attributes = typed<WithDirection<MaxRoiPoolAttributes>>,
                .shape_rule =
                    [](ShapeContext& context) {
                      const std::span bins = context.attributes().as<MaxRoiPoolAttributes>().bins;
                      set_gradient_shape(context, bins[0], bins[1]);
                    },
                .kernel = roi_pool_gradient_kernel,
                .traits = kWidens});
}

}  // namespace ferrule
