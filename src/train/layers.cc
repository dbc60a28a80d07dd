// How each layer makes its weights.
#include <cmath>

#include "ferrule/nn.h"
#include "train/dispatch.h"

namespace ferrule::nn {
namespace {

Tensor uniform_for(int64_t fan_in, const Shape& shape) {
  return (2 * rand(shape) - 1) / std::sqrt(std::max<int64_t>(fan_in, 1));
}

// [channels, other channels of a group, height, width]
Tensor filters(int64_t channels, int64_t other_channels, const Shape& kernel_size, int64_t groups) {
  check(groups > 0 && channels % groups == 0 && other_channels % groups == 0,
        "{} and {} channels do not make {} groups", channels, other_channels, groups);
  check(kernel_size.size() == 2, "kernel_size is {}, but needs two numbers", kernel_size);
  const Shape shape{channels, other_channels / groups, kernel_size[0], kernel_size[1]};
  return uniform_for(size_between(shape, 1, 4), shape);
}

Tensor bias_for(const Tensor& weight, int64_t size, bool has_bias) {
  return has_bias ? uniform_for(size_between(weight.shape(), 1, weight.rank()), {size}) : Tensor();
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, bool has_bias)
    : weight(uniform_for(in_features, {out_features, in_features})), bias(bias_for(weight, out_features, has_bias)) {
  register_parameter("weight", weight);
  register_parameter("bias", bias);
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size, ConvOptions options, bool has_bias)
    : weight(filters(out_channels, in_channels, kernel_size, options.groups)),
      bias(bias_for(weight, out_channels, has_bias)),
      options_(std::move(options)) {
  register_parameter("weight", weight);
  register_parameter("bias", bias);
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
                                 ConvOptions options, bool has_bias)
    : weight(filters(in_channels, out_channels, kernel_size, options.groups)),
      bias(bias_for(weight, out_channels, has_bias)),
      options_(std::move(options)) {
  register_parameter("weight", weight);
  register_parameter("bias", bias);
}

BatchNorm2d::BatchNorm2d(int64_t channels, BatchNormOptions options)
    : weight(ones({channels})),
      bias(zeros({channels})),
      running_mean(zeros({channels})),
      running_var(ones({channels})),
      num_batches_tracked(zeros({}, {DataType::kInt64})),
      options_(options) {
  register_parameter("weight", weight);
  register_parameter("bias", bias);
  register_buffer("running_mean", running_mean);
  register_buffer("running_var", running_var);
  register_buffer("num_batches_tracked", num_batches_tracked);
}

Tensor BatchNorm2d::forward(const Tensor& x) {
  Tensor result = batch_norm(x, running_mean, running_var, weight, bias, is_training(), options_);
  if (is_training()) assign(num_batches_tracked, num_batches_tracked + 1);
  return result;
}

LayerNorm::LayerNorm(const Shape& normalized_shape, double eps)
    : weight(ones(normalized_shape)), bias(zeros(normalized_shape)), eps_(eps) {
  register_parameter("weight", weight);
  register_parameter("bias", bias);
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, std::optional<int64_t> padding_idx)
    : weight(randn({num_embeddings, embedding_dim})), padding_idx_(padding_idx) {
  if (padding_idx) assign(select(weight, 0, *padding_idx), zeros({}));
  register_parameter("weight", weight);
}

Recurrent::Recurrent(decltype(&lstm) function, int64_t gates, int64_t input_size, int64_t hidden_size,
                     RecurrentOptions options)
    : function_(function), options_(options) {
  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t rows = gates * hidden_size;
  std::vector<std::string> names;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      const auto add = [&](std::string_view kind, const Shape& shape) {
        names.push_back(format_text("{}_l{}{}", kind, layer, direction == 0 ? "" : "_reverse"));
        weights_.push_back(uniform_for(hidden_size, shape));
      };
      add("weight_ih", {rows, layer == 0 ? input_size : directions * hidden_size});
      add("weight_hh", {rows, hidden_size});
      if (options.bias) add("bias_ih", {rows});
      if (options.bias) add("bias_hh", {rows});
    }
  }
  for (size_t i = 0; i < names.size(); ++i) register_parameter(names[i], weights_[i]);
}

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, AttentionOptions options)
    : in_proj_weight(zeros({3 * embed_dim, embed_dim})),
      in_proj_bias(options.bias ? zeros({3 * embed_dim}) : Tensor()),
      out_proj(embed_dim, embed_dim, options.bias),
      num_heads_(num_heads),
      options_(options) {
  xavier_uniform(in_proj_weight);
  if (options.bias) assign(out_proj.bias, zeros({}));
  register_parameter("in_proj_weight", in_proj_weight);
  register_parameter("in_proj_bias", in_proj_bias);
  register_module("out_proj", out_proj);
}

Tensors MultiheadAttention::run(const Tensor& query, const Tensor& key, const Tensor& value,
                                const AttentionMasks& masks) const {
  return multi_head_attention({query, key, value}, {in_proj_weight, in_proj_bias, out_proj.weight, out_proj.bias},
                              num_heads_, masks, options_, is_training());
}

}  // namespace ferrule::nn
