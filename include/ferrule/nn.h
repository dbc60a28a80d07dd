// Layers, with PyTorch's names, weights and ways of starting them.
#pragma once

#include <filesystem>

#include "ferrule/nn_functions.h"
#include "ferrule/session.h"

namespace ferrule::nn {

class ImportedModule;

/// A function with weights. It registers its members, and so is neither copied nor moved.
///
///     struct Classifier : nn::Module {
///       Classifier() { register_module("scores", scores); }
///       Tensor forward(const Tensor& x) override { return scores(flatten(x, 1)); }
///
///       nn::Linear scores{784, 10};
///     };
class FERRULE_API Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// A model whose float initializers are parameters, and of those the ones that `frozen` matches are frozen. Throws
  /// kUnsupported, with a list of them all, if operators after the others have no gradient.
  static std::unique_ptr<ImportedModule> from_onnx(const std::filesystem::path& path,
                                                   const std::vector<std::string>& frozen = {});

  virtual Tensor forward(const Tensor& x) = 0;
  Tensor operator()(const Tensor& x) { return forward(x); }

  /// These include the submodules', under names such as "encoder.0.weight". They share the module's memory.
  NamedTensors named_parameters() const;
  Tensors parameters() const;
  /// The parameters, and the buffers, which change without gradients.
  NamedTensors state_dict() const;
  /// This module and all that it holds, each before its own submodules.
  std::vector<Module*> modules();

  /// Makes the parameters whose names match, with * for any text, require no gradient. Throws if there is none.
  void freeze(const std::string& pattern, bool frozen = true);
  void zero_grad() const;
  void train(bool on = true);
  void eval() { train(false); }
  bool is_training() const { return is_training_; }
  /// These replace the tensors, so make any optimizer afterwards.
  void to(Device device);
  void to(DataType type);

 protected:
  /// Each takes a member. A tensor that is undefined is passed over.
  void register_parameter(std::string name, Tensor& tensor);
  void register_buffer(std::string name, Tensor& tensor);
  void register_module(std::string name, Module& module);

 private:
  struct Member {
    std::string name;
    Tensor* tensor = nullptr;
    Module* module = nullptr;
    bool is_parameter = false;
  };

  void add_member(Member member);
  std::vector<Member> tensors() const;
  void replace_tensors(const std::function<Tensor(const Tensor&)>& replacement);

  std::vector<Member> members_;
  bool is_training_ = true;
};

/// Owns layers, and runs each on the result of the one before.
class FERRULE_API Sequential : public Module {
 public:
  /// As in `add<Linear>(784, 128).add(relu)`.
  template <class Layer, class... Args>
  Sequential& add(Args&&... arguments) {
    return add(std::make_unique<Layer>(std::forward<Args>(arguments)...));
  }
  Sequential& add(std::unique_ptr<Module> layer);
  Sequential& add(Tensor (*function)(const Tensor&));

  Tensor forward(const Tensor& x) override;

 private:
  std::vector<std::unique_ptr<Module>> layers_;
};

class FERRULE_API Linear : public Module {
 public:
  Linear(int64_t in_features, int64_t out_features, bool has_bias = true);
  Tensor forward(const Tensor& x) override { return linear(x, weight, bias); }

  Tensor weight;
  Tensor bias;
};

class FERRULE_API Conv2d : public Module {
 public:
  Conv2d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size, ConvOptions options = {},
         bool has_bias = true);
  Conv2d(int64_t in_channels, int64_t out_channels, int64_t kernel_size, ConvOptions options = {}, bool has_bias = true)
      : Conv2d(in_channels, out_channels, Shape{kernel_size, kernel_size}, std::move(options), has_bias) {}
  Tensor forward(const Tensor& x) override { return conv2d(x, weight, bias, options_); }

  Tensor weight;
  Tensor bias;

 private:
  ConvOptions options_;
};

class FERRULE_API ConvTranspose2d : public Module {
 public:
  ConvTranspose2d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size, ConvOptions options = {},
                  bool has_bias = true);
  ConvTranspose2d(int64_t in_channels, int64_t out_channels, int64_t kernel_size, ConvOptions options = {},
                  bool has_bias = true)
      : ConvTranspose2d(in_channels, out_channels, Shape{kernel_size, kernel_size}, std::move(options), has_bias) {}
  Tensor forward(const Tensor& x) override { return conv_transpose2d(x, weight, bias, options_); }

  Tensor weight;
  Tensor bias;

 private:
  ConvOptions options_;
};

template <Tensor (*kPool)(const Tensor&, const Shape&, const PoolOptions&)>
class Pool2d : public Module {
 public:
  explicit Pool2d(Shape kernel_size, PoolOptions options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}
  explicit Pool2d(int64_t kernel_size, PoolOptions options = {}) : Pool2d(Shape{kernel_size}, std::move(options)) {}
  Tensor forward(const Tensor& x) override { return kPool(x, kernel_size_, options_); }

 private:
  Shape kernel_size_;
  PoolOptions options_;
};

using MaxPool2d = Pool2d<max_pool2d>;
using AvgPool2d = Pool2d<avg_pool2d>;

class FERRULE_API BatchNorm2d : public Module {
 public:
  explicit BatchNorm2d(int64_t channels, BatchNormOptions options = {});
  Tensor forward(const Tensor& x) override;

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;

 private:
  BatchNormOptions options_;
};

class FERRULE_API LayerNorm : public Module {
 public:
  explicit LayerNorm(const Shape& normalized_shape, double eps = 1e-5);
  explicit LayerNorm(int64_t features, double eps = 1e-5) : LayerNorm(Shape{features}, eps) {}
  Tensor forward(const Tensor& x) override { return layer_norm(x, weight.shape(), weight, bias, eps_); }

  Tensor weight;
  Tensor bias;

 private:
  double eps_;
};

class Dropout : public Module {
 public:
  explicit Dropout(double probability = 0.5) : probability_(probability) {}
  Tensor forward(const Tensor& x) override { return dropout(x, probability_, is_training()); }

 private:
  double probability_;
};

/// Keeps the first axis, and joins the others.
class Flatten : public Module {
 public:
  Tensor forward(const Tensor& x) override { return flatten(x, 1); }
};

class FERRULE_API Embedding : public Module {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, std::optional<int64_t> padding_idx = {});
  Tensor forward(const Tensor& indices) override { return embedding(indices, weight, padding_idx_); }

  Tensor weight;

 private:
  std::optional<int64_t> padding_idx_;
};

class FERRULE_API Recurrent : public Module {
 public:
  /// The outputs of all steps, and then the last state. An empty `state` stands for zeros.
  Tensors run(const Tensor& x, const Tensors& state = {}) const {
    return function_(x, state, weights_, options_, is_training());
  }
  Tensor forward(const Tensor& x) override { return run(x)[0]; }

 protected:
  Recurrent(decltype(&lstm) function, int64_t gates, int64_t input_size, int64_t hidden_size, RecurrentOptions options);

 private:
  decltype(&lstm) function_;
  RecurrentOptions options_;
  Tensors weights_;
};

class LSTM : public Recurrent {
 public:
  LSTM(int64_t input_size, int64_t hidden_size, RecurrentOptions options = {})
      : Recurrent(lstm, 4, input_size, hidden_size, options) {}
};

class GRU : public Recurrent {
 public:
  GRU(int64_t input_size, int64_t hidden_size, RecurrentOptions options = {})
      : Recurrent(gru, 3, input_size, hidden_size, options) {}
};

class FERRULE_API MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads, AttentionOptions options = {});
  /// The result, and the weights of each head.
  Tensors run(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionMasks& masks = {}) const;
  Tensor forward(const Tensor& x) override { return run(x, x, x)[0]; }

  Tensor in_proj_weight;
  Tensor in_proj_bias;
  Linear out_proj;

 private:
  int64_t num_heads_;
  AttentionOptions options_;
};

/// What `Module::from_onnx` gives. It computes what the file does, in training too: normalization keeps its statistics.
class FERRULE_API ImportedModule : public Module {
 public:
  ~ImportedModule() override;

  const std::vector<ValueSpec>& inputs() const;
  const std::vector<ValueSpec>& outputs() const;
  /// All outputs, from a tensor for each input. A model that is fixed to a batch of 1 runs once for each item.
  Tensors run(const Tensors& inputs) const;
  /// The first output of a model that has one input.
  Tensor forward(const Tensor& x) override { return run({x}).at(0); }
  /// Gives a low-rank adapter to each GEMM whose name, or whose weights' name, matches. Its change is scaled by
  /// `alpha / rank`, by default 1. The first call freezes all other parameters.
  void add_lora(const std::string& pattern, int64_t rank, std::optional<double> alpha = {});
  /// Writes the model with the present weights, and with the inputs, outputs and metadata that it had. Adapters are
  /// merged into float weights, and stay beside quantized ones.
  void save(const std::filesystem::path& path, std::optional<int64_t> opset = {}) const;

 private:
  friend class Module;
  friend struct ImportedModuleInternals;
  struct Impl;

  ImportedModule(const std::filesystem::path& path, const std::vector<std::string>& frozen);

  std::unique_ptr<Impl> impl_;
};

}  // namespace ferrule::nn
