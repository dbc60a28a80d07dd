// Calibrated 8-bit quantization of a tensor and of the weights that it meets. It knows nothing of graphs.
#pragma once

#include <span>
#include <vector>

#include "ferrule/tensor.h"

namespace ferrule::tuning {

/// What the samples show of each channel of a tensor.
class ChannelStatistics {
 public:
  struct Channel {
    float low = 0;  ///< The range always holds 0.
    float high = 0;
    double sum = 0;
    double squares = 0;
    int64_t nonzeros = 0;
  };

  /// A negative axis counts from the end.
  void add(const Tensor& floats, int channel_axis);

  const std::vector<Channel>& channels() const { return channels_; }
  /// Whether something but zeros was seen, and nothing that is not finite.
  bool has_range() const;
  double mean(size_t channel) const { return channels_[channel].sum / count_; }
  double mean_square(size_t channel) const { return channels_[channel].squares / count_; }
  double density(size_t channel) const { return static_cast<double>(channels_[channel].nonzeros) / count_; }

 private:
  std::vector<Channel> channels_;
  double count_ = 0;  // For each channel.
};

/// The weights of a GEMM or a convolution.
struct FloatWeights {
  Tensor filters;  ///< [outputs][channels of a group][taps]
  int64_t groups = 1;
  std::vector<float> bias{};  ///< One for each output, or none.
};

struct Int8Weights {
  Tensor quants;              ///< In the shape of the filters. Their zero point is 0.
  std::vector<float> scales;  ///< One for each output.
  std::vector<int32_t> bias;  ///< On the scale of the sums.
};

/// A tensor is multiplied by `factors` and then rounded to unsigned bytes.
struct Int8Input {
  std::vector<float> factors;  ///< One for each channel, or none. The weights are divided by them.
  float scale = 1;
  uint8_t zero = 0;
};

/// Chooses the factors with which the least noise is expected in the results of all readers. As in SmoothQuant, they
/// move the outliers of a few channels into the weights.
Int8Input quantize_input(const ChannelStatistics& input, std::span<const FloatWeights> readers);

Int8Weights quantize_weights(const FloatWeights& weights, const ChannelStatistics& statistics, const Int8Input& input);

}  // namespace ferrule::tuning
