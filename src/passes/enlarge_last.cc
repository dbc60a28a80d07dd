// A 1×1 convolution mixes channels and a Resize mixes pixels, so the convolution can go first, on the smaller image.
// The heads of segmenters and the necks of detectors join enlarged images, and then mix their channels.
#include <algorithm>
#include <numeric>

#include "core/strided.h"
#include "ops/resize.h"
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

// With fewer channels, enlarging and adding the results would cost more than it saves.
constexpr int64_t kLeastChannels = 64;
constexpr double kLeastGrowth = 3;

// How many pixels a Resize makes of each, or 0 if that is not known or it changes more than the pixels.
double growth_of(const Node& resize) {
  const ValueInfo& input = resize.input(0)->info;
  const ValueInfo& output = resize.output()->info;
  const ResizeSettings settings(resize.attributes);
  if (!input.shape || !output.shape || resize.attributes.has("axes") || settings.keeps_aspect_ratio ||
      settings.coordinates == ResizeSettings::Coordinates::kCropAndResize ||
      settings.coordinates == ResizeSettings::Coordinates::kHalfPixelForNearest || input.dim(1) != output.dim(1))
    return 0;
  if (const Tensor* const scales = resize.input(2) ? resize.input(2)->value() : nullptr; scales && scales->size() > 2) {
    const std::span<const float> each = scales->values<float>();
    return each[0] == 1 && each[1] == 1 ? std::reduce(each.begin(), each.end(), 1.0, std::multiplies()) : 0;
  }
  const Dim before = product(*input.shape, 2);
  const Dim after = product(*output.shape, 2);
  if (!resize.input(3) || !before.is_constant() || !after.is_constant() || before == 0) return 0;
  return static_cast<double>(after.value()) / static_cast<double>(before.value());
}

bool is_worth_moving(const Edge* image) {
  const Node* const resize = made_only_for_one(image, "Resize");
  return resize && image->info.dim(1).value() >= kLeastChannels && growth_of(*resize) >= kLeastGrowth;
}

Edge* resized_alike(const GraphBuilder& build, const Node& resize, Edge* x, int64_t channels) {
  std::vector<Edge*> inputs = resize.inputs();
  inputs[0] = x;
  if (Edge* const sizes = resize.input(3); sizes && sizes->info.dim(0) != 0) {
    const auto part = [&](int64_t begin, int64_t end) {
      return build.op("Slice", {sizes, build.ints({begin}), build.ints({end})});
    };
    inputs[3] = build.op("Concat", {part(0, 1), build.ints({channels}), part(2, INT64_MAX)}, {{"axis", 0}});
  }
  return build.op("Resize", inputs, resize.attributes);
}

bool only_mixes_channels(const Node& conv) {
  const auto given = conv.attributes.as<ConvAttributes>();
  const ConstantPtr& weights = conv.input(1)->constant();
  return weights && weights->shape().size() > 2 && size_between(weights->shape(), 2, weights->shape().size()) == 1 &&
         given.groups == 1 && !given.is_strided() && !given.has_pads() && is_float32(conv.output()) &&
         !weights->narrow_source();
}

}  // namespace

bool convolve_before_enlarging(Graph& graph) {
  bool changed = false;
  for (Node& conv : graph.nodes()) {
    if (!conv.is("Conv") || !conv.def || !conv.output()->info.shape || !only_mixes_channels(conv)) continue;
    const Node* const join = made_only_for_one(conv.input(0), "Concat");
    const bool joins_channels = join && join->attributes.as<ConcatAttributes>().axis == 1;
    const std::vector<Edge*> parts = joins_channels ? join->inputs() : std::vector{conv.input(0)};
    const auto has_known_channels = [](const Edge* part) { return part->info.dim(1).is_constant(); };
    const int64_t outputs = conv.input(1)->constant()->shape()[0];
    if (!std::ranges::all_of(parts, has_known_channels) || std::ranges::none_of(parts, is_worth_moving)) continue;

    const GraphBuilder build(graph, conv);
    std::vector<Edge*> enlarged;
    std::vector<Edge*> other_images;
    std::vector<Edge*> other_weights;
    for (int64_t end = 0; Edge * part : parts) {
      const int64_t begin = std::exchange(end, end + part->info.dim(1).value());
      Edge* const weights = build.op("Slice", {conv.input(1), build.ints({begin}), build.ints({end}), build.ints({1})});
      if (!is_worth_moving(part)) {
        other_images.push_back(part);
        other_weights.push_back(weights);
        continue;
      }
      const Node& resize = *part->producer();
      // The weights of a Resize add up to 1, so a bias may go through it.
      Edge* const bias = parts.size() == 1 ? conv.input(2) : nullptr;
      enlarged.push_back(resized_alike(build, resize, build.op("Conv", {resize.input(0), weights, bias}), outputs));
    }
    Edge* sum = enlarged[0];
    for (Edge* term : std::span(enlarged).subspan(1)) sum = build.op("Add", {sum, term});
    if (!other_images.empty()) {
      const auto joined = [&](const std::vector<Edge*>& edges) { return build.op("Concat", edges, {{"axis", 1}}); };
      sum = build.op("Add", {build.op("Conv", {joined(other_images), joined(other_weights), conv.input(2)}), sum});
    } else if (parts.size() > 1 && conv.input(2)) {
      Shape by_channel(conv.input(1)->constant()->shape().size() - 1, 1);
      by_channel[0] = outputs;
      sum = build.op("Add", {sum, build.reshape(conv.input(2), by_channel)});
    }
    graph.replace_uses(conv.output(), sum);
    changed = true;
  }
  if (changed) graph.remove_unused();
  return changed;
}

}  // namespace ferrule
