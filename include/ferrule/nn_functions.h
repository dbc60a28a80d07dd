// What the layers of ferrule/nn.h compute, on weights that the caller gives. Names and meanings are PyTorch's.
// A tensor that may be left out is then `{}`.
#pragma once

#include "ferrule/operations.h"

namespace ferrule::nn {

/// Each list has one number for all spatial axes, or one for each.
struct ConvOptions {
  Shape stride{1};
  Shape padding{0};
  Shape dilation{1};
  int64_t groups = 1;
  Shape output_padding{0};  ///< Only for a transposed convolution.
};

struct PoolOptions {
  Shape stride{};  ///< By default the kernel's size.
  Shape padding{0};
  bool ceil_mode = false;
  Shape dilation{1};              ///< Only for the maximum.
  bool count_include_pad = true;  ///< Only for the average.
};

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
};

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

struct AttentionOptions {
  double dropout = 0;
  bool bias = true;
  bool batch_first = false;
};

/// A mask is added to the scores, or is true where a key is hidden.
struct AttentionMasks {
  Tensor key_padding_mask{};  ///< [batch, keys]
  Tensor attn_mask{};         ///< [queries, keys] or [batch * heads, queries, keys]
  bool is_causal = false;
};

enum class Reduction : uint8_t { kNone, kSum, kMean };

struct CrossEntropyOptions {
  Tensor weight{};  ///< Of each class.
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::kMean;
};

FERRULE_API Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
FERRULE_API Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                          const ConvOptions& options = {});
FERRULE_API Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                    const ConvOptions& options = {});
FERRULE_API Tensor max_pool2d(const Tensor& x, const Shape& kernel_size, const PoolOptions& options = {});
FERRULE_API Tensor avg_pool2d(const Tensor& x, const Shape& kernel_size, const PoolOptions& options = {});
/// In training it uses the batch's own statistics, and moves the running ones towards them.
FERRULE_API Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                              const Tensor& weight, const Tensor& bias, bool training,
                              const BatchNormOptions& options = {});
FERRULE_API Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                              const Tensor& bias = {}, double eps = 1e-5);
FERRULE_API Tensor dropout(const Tensor& x, double probability, bool training = true);
/// The row `padding_idx` gets no gradient.
FERRULE_API Tensor embedding(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx = {});

/// The outputs of all steps, and then the last state: {h, c}, or for a GRU {h}. An empty `state` stands for zeros.
/// For each layer and direction, `weights` has weight_ih and weight_hh, and then any bias_ih and bias_hh.
FERRULE_API Tensors lstm(const Tensor& x, const Tensors& state, const Tensors& weights, const RecurrentOptions& options,
                         bool training);
FERRULE_API Tensors gru(const Tensor& x, const Tensors& state, const Tensors& weights, const RecurrentOptions& options,
                        bool training);

/// From {query, key, value}, and from {in_proj_weight, in_proj_bias, out_proj.weight, out_proj.bias}: the result, and
/// the attention weights as [batch, heads, queries, keys].
FERRULE_API Tensors multi_head_attention(const Tensors& inputs, const Tensors& weights, int64_t num_heads,
                                         const AttentionMasks& masks, const AttentionOptions& options, bool training);

FERRULE_API Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction = Reduction::kMean);
/// `logits` are [batch, classes, ...]. `target` has the numbers of classes, or probabilities of the same shape.
FERRULE_API Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options = {});

/// These overwrite a weight. Kaiming's `slope` is that of the leaky ReLU that follows.
FERRULE_API void xavier_uniform(const Tensor& weight, double gain = 1);
FERRULE_API void xavier_normal(const Tensor& weight, double gain = 1);
FERRULE_API void kaiming_uniform(const Tensor& weight, double slope = 0);
FERRULE_API void kaiming_normal(const Tensor& weight, double slope = 0);

}  // namespace ferrule::nn
