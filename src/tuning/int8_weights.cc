#include "tuning/int8_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/cancellation.h"
#include "core/strided.h"

namespace ferrule::tuning {
namespace {

constexpr float kLargestWeight = 127;
// The product of two scales stays a normal float.
constexpr float kLeastScale = 1e-15F;
// It leaves the sums room in 32 bits.
constexpr float kLargestBias = 1 << 29;
// Factors may cost a pass over the tensor, so they must divide the expected noise by this much.
constexpr double kGainWorthFactors = 1.25;
// A channel that the samples hardly stir may be larger on other inputs. None counts as smaller than this share of the
// mean.
constexpr float kLeastShareOfMean = 0.25F;

// The weights of one output.
struct Filter {
  std::span<const float> weights;
  int64_t first_channel;
  int64_t taps;

  /// Calls `visit(channel, weight)` in the order of memory.
  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t index = 0, channel = first_channel; index < weights.size(); ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) visit(channel, weights[index++]);
    }
  }
};

std::vector<Filter> filters_of(const FloatWeights& weights) {
  const Tensor& all = weights.filters;
  const int64_t depth = all.dim(1) * all.dim(2);
  std::vector<Filter> filters;
  filters.reserve(all.dim(0));
  for (int64_t output = 0; output < all.dim(0); ++output) {
    filters.push_back({all.values<float>().subspan(output * depth, depth),
                       output / (all.dim(0) / weights.groups) * all.dim(1), all.dim(2)});
  }
  return filters;
}

float factor_of(const Int8Input& input, size_t channel) { return input.factors.empty() ? 1 : input.factors[channel]; }

float weight_scale(const Filter& filter, const Int8Input& input) {
  float largest = 0;
  filter.for_each(
      [&](size_t channel, float weight) { largest = std::max(largest, std::abs(weight) / factor_of(input, channel)); });
  return std::max(largest / kLargestWeight, kLeastScale);
}

Int8Input with_range(std::vector<float> factors, const ChannelStatistics& statistics) {
  Int8Input input{std::move(factors)};
  float low = 0;
  float high = 0;
  for (size_t channel = 0; channel < statistics.channels().size(); ++channel) {
    low = std::min(low, statistics.channels()[channel].low * factor_of(input, channel));
    high = std::max(high, statistics.channels()[channel].high * factor_of(input, channel));
  }
  input.scale = std::max((high - low) / UINT8_MAX, kLeastScale);
  input.zero = static_cast<uint8_t>(std::nearbyint(-low / input.scale));
  return input;
}

// The sum over all outputs of the variance that rounding adds. Rounding to a step adds a twelfth of its square.
double expected_noise(const Int8Input& input, const ChannelStatistics& statistics, std::span<const Filter> filters) {
  check_cancellation();
  std::vector<double> input_noise;
  std::vector<double> power;
  for (size_t channel = 0; channel < statistics.channels().size(); ++channel) {
    const double factor = factor_of(input, channel);
    const double step = input.scale / factor;
    input_noise.push_back(std::min(statistics.density(channel) * step * step / 12, statistics.mean_square(channel)));
    power.push_back(statistics.mean_square(channel) * factor * factor);
  }
  double noise = 0;
  for (const Filter& filter : filters) {
    const double step = weight_scale(filter, input);
    const double weight_noise = step * step / 12;
    filter.for_each([&](size_t channel, float weight) {
      noise += input_noise[channel] * weight * weight + weight_noise * power[channel];
    });
  }
  return noise;
}

// Each over the mean of all.
std::vector<float> relative_sizes(std::vector<float> sizes) {
  const auto mean =
      static_cast<float>(std::reduce(sizes.begin(), sizes.end(), 0.0) / static_cast<double>(sizes.size()));
  for (float& size : sizes) size = mean > 0 ? std::max(size / mean, kLeastShareOfMean) : 1;
  return sizes;
}

// Rounds so that the errors cancel on the mean input. Their sum is otherwise an offset of the output, which no later
// average removes. It is the exact form of GPTQ's update for inputs that are independent but for their means.
void round_filter(const Filter& filter, const ChannelStatistics& statistics, const Int8Input& input, float scale,
                  int8_t* quants) {
  const auto variance_of = [&](size_t channel) {
    constexpr double kDamping = 0.01;
    const double mean = statistics.mean(channel);
    return std::max(statistics.mean_square(channel) - (1 - kDamping) * mean * mean, 1e-30);
  };
  const auto capacity_of = [&](size_t channel) {
    return statistics.mean(channel) * statistics.mean(channel) / variance_of(channel);
  };
  double capacity = 1;  // How much of an offset the weights that are still to be rounded can absorb.
  filter.for_each([&](size_t channel, float) { capacity += capacity_of(channel); });
  double offset = 0;
  filter.for_each([&](size_t channel, float weight) {
    const double factor = factor_of(input, channel);
    const double mean = statistics.mean(channel) * factor;
    const double exact = weight / (factor * scale);
    const double correction = mean * offset / (variance_of(channel) * factor * factor * capacity);
    const double quant =
        std::clamp<double>(std::nearbyint(exact - std::clamp(correction, -1.0, 1.0)), -kLargestWeight, kLargestWeight);
    *quants++ = static_cast<int8_t>(quant);
    offset += mean * (quant - exact);
    capacity -= capacity_of(channel);
  });
}

}  // namespace

void ChannelStatistics::add(const Tensor& floats, int channel_axis) {
  if (floats.size() == 0) return;
  const int axis = normalize_axis(channel_axis, floats.shape().size());
  const int64_t run = size_between(floats.shape(), axis + 1, floats.shape().size());
  channels_.resize(floats.dim(axis));
  const Tensor dense = floats.contiguous();
  for (std::span<const float> rest = dense.values<float>(); !rest.empty(); count_ += static_cast<double>(run)) {
    for (Channel& channel : channels_) {
      Channel seen = channel;
      for (const float value : rest.first(run)) {
        seen = {std::min(seen.low, value), std::max(seen.high, value), seen.sum + value,
                seen.squares + double{value} * value, seen.nonzeros + (value != 0 ? 1 : 0)};
      }
      channel = seen;
      rest = rest.subspan(run);
    }
  }
}

bool ChannelStatistics::has_range() const {
  constexpr double kLargestSquares = 1e40;
  return std::ranges::all_of(channels_, [](const Channel& channel) { return channel.squares < kLargestSquares; }) &&
         std::ranges::any_of(channels_, [](const Channel& channel) { return channel.nonzeros > 0; });
}

Int8Input quantize_input(const ChannelStatistics& input, std::span<const FloatWeights> readers) {
  std::vector<Filter> filters;
  for (const FloatWeights& reader : readers) std::ranges::copy(filters_of(reader), std::back_inserter(filters));
  std::vector<float> input_sizes;
  for (const ChannelStatistics::Channel& channel : input.channels())
    input_sizes.push_back(std::max(channel.high, -channel.low));
  std::vector<float> weight_sizes(input_sizes.size());
  for (const Filter& filter : filters)
    filter.for_each([&](size_t channel, float weight) {
      weight_sizes[channel] = std::max(weight_sizes[channel], std::abs(weight));
    });
  input_sizes = relative_sizes(std::move(input_sizes));
  weight_sizes = relative_sizes(std::move(weight_sizes));

  Int8Input best = with_range({}, input);
  double least = expected_noise(best, input, filters) / kGainWorthFactors;
  constexpr std::pair<float, float> kPowers[] = {{0.25F, 0.25F}, {0.5F, 0.5F}, {0.5F, 0}, {0.75F, 0.25F}, {0.9F, 0}};
  for (const auto& [of_input, of_weights] : kPowers) {
    std::vector<float> factors(input_sizes.size());
    for (size_t i = 0; i < factors.size(); ++i)
      factors[i] = std::pow(weight_sizes[i], of_weights) / std::pow(input_sizes[i], of_input);
    Int8Input candidate = with_range(std::move(factors), input);
    if (const double noise = expected_noise(candidate, input, filters); noise < least) {
      least = noise;
      best = std::move(candidate);
    }
  }
  return best;
}

Int8Weights quantize_weights(const FloatWeights& weights, const ChannelStatistics& statistics, const Int8Input& input) {
  Int8Weights result{Tensor::empty(DataType::kInt8, weights.filters.shape()), {}, {}};
  int8_t* quants = result.quants.mutable_values<int8_t>().data();
  for (const Filter& filter : filters_of(weights)) {
    check_cancellation();
    const float bias = weights.bias.empty() ? 0 : weights.bias[result.scales.size()];
    const float scale = std::max(weight_scale(filter, input), std::abs(bias) / (input.scale * kLargestBias));
    result.scales.push_back(scale);
    if (!weights.bias.empty())
      result.bias.push_back(static_cast<int32_t>(std::nearbyint(bias / (input.scale * scale))));
    round_filter(filter, statistics, input, scale, quants);
    quants += filter.weights.size();
  }
  return result;
}

}  // namespace ferrule::tuning
