// Tensors, checkpoints and models as files. Each file appears whole or not at all.
#pragma once

#include "ferrule/nn.h"

namespace ferrule {

/// JSON with the tensor's type, shape, values, `requires_grad`, gradient and device.
FERRULE_API void save_json(const Tensor& tensor, const std::filesystem::path& path);
/// Onto `device`, or without one onto the device that it was saved from.
FERRULE_API Tensor load_json(const std::filesystem::path& path, std::optional<Device> device = {});

FERRULE_API void save_safetensors(const NamedTensors& tensors, const std::filesystem::path& path);
FERRULE_API NamedTensors load_safetensors(const std::filesystem::path& path);

/// Overwrites the tensors of a `state_dict` with those of the same names. It changes nothing unless all names and
/// shapes agree.
FERRULE_API void load_state_dict(const NamedTensors& targets, const NamedTensors& sources);

/// What `state_dict` gives for each.
struct TrainingState {
  NamedTensors model;
  NamedTensors optimizer{};
  NamedTensors loader{};
};

/// A safetensors file with these, and with the state of the random numbers.
FERRULE_API void save_checkpoint(const std::filesystem::path& path, const TrainingState& state);
/// A part that is empty is not loaded. The random numbers are, along with an optimizer. Training then goes on as if it
/// had never stopped, bit for bit, on the same kind of processor.
FERRULE_API void load_checkpoint(const std::filesystem::path& path, const TrainingState& state);

struct ExportOptions {
  /// By default "input" and "output", which are numbered if there are several.
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
  /// The axis of every input that may have any size. Without one, all sizes are the example's.
  std::optional<int64_t> batch_axis = 0;
  /// By default 21.
  std::optional<int64_t> opset{};
  ModelMetadata metadata{};
};

/// Writes a standard ONNX model of what the module computes outside training. It is found by running the module on
/// batches of several sizes, so what it does may depend on shapes but not on elements.
FERRULE_API void export_onnx(nn::Module& module, const Tensor& example, const std::filesystem::path& path,
                             const ExportOptions& options = {});
/// The same for any function. `weights` gives names to tensors that it uses.
FERRULE_API void export_onnx(const TensorFunction& function, const Tensors& examples, const NamedTensors& weights,
                             const std::filesystem::path& path, const ExportOptions& options = {});

}  // namespace ferrule
