// A function as an ONNX model.
#include <algorithm>

#include "compiler/engine_internals.h"
#include "core/scope_exit.h"
#include "ferrule/saving.h"
#include "onnx/writer.h"
#include "train/dynamic_batch.h"
#include "train/formulas.h"
#include "train/trace.h"

namespace ferrule {
namespace {

using train::kBatches;
using train::Traced;

constexpr const char* kBatchName = "batch";

Traced trace(const TensorFunction& function, const Tensors& inputs, const NamedTensors& weights) {
  train::Trace recorder(train::Trace::Purpose::kFile);
  for (const auto& [name, tensor] : weights) recorder.name_constant(tensor, name);
  Tensors arguments;
  for (const Tensor& input : inputs) arguments.push_back(recorder.add_input(input));
  const Tensors outputs = function(arguments);
  check(!outputs.empty() && std::ranges::all_of(outputs, train::is_defined), "the function must return tensors");
  return {recorder.finish(outputs), inputs, outputs};
}

Tensors with_batch(Tensors examples, int64_t axis, int64_t size) {
  for (Tensor& example : examples) {
    check(example.dim(axis) > 0, "an example of shape {} has an empty batch", example.shape());
    Shape rows = natural_order(size);
    for (int64_t& row : rows) row %= example.dim(axis);
    example = index_select(example, axis, train::ints(rows));
  }
  return examples;
}

std::vector<ValueSpec> specs_of(const std::vector<Traced>& traces, Tensors Traced::* role,
                                const std::vector<std::string>& names, std::string_view stem) {
  const Tensors& first = traces.front().*role;
  check(names.empty() || names.size() == first.size(), "there are {} {}s, but {} names for them", first.size(), stem,
        names.size());
  std::vector<ValueSpec> specs;
  for (size_t i = 0; i < first.size(); ++i) {
    const std::string usual = first.size() == 1 ? std::string(stem) : format_text("{}_{}", stem, i);
    ValueSpec& spec = specs.emplace_back(spec_of(ValueInfo::of(first[i]), names.empty() ? usual : names[i]));
    const Shape& other = (traces.back().*role)[i].shape();
    for (size_t axis = 0; axis < other.size(); ++axis) {
      Dimension& size = spec.shape->at(axis);
      if (size.size != other[axis])
        size = {.name = size.size == kBatches.front() && other[axis] == kBatches.back() ? kBatchName : ""};
    }
  }
  return specs;
}

}  // namespace

void export_onnx(const TensorFunction& function, const Tensors& examples, const NamedTensors& weights,
                 const std::filesystem::path& path, const ExportOptions& options) {
  check(!examples.empty(), "there is no example input");
  const NoGrad no_grad;
  std::vector<Traced> traces;
  if (options.batch_axis) {
    for (const int64_t size : kBatches)
      traces.push_back(trace(function, with_batch(examples, *options.batch_axis, size), weights));
    train::make_batch_dynamic(traces, *options.batch_axis);
  } else {
    traces.push_back(trace(function, examples, weights));
  }
  Model model{.graph = std::move(traces[0].graph),
              .inputs = specs_of(traces, &Traced::inputs, options.input_names, "input"),
              .overridable_initializers = {},
              .defaults = {},
              .outputs = specs_of(traces, &Traced::outputs, options.output_names, "output"),
              .metadata = options.metadata};
  for (size_t i = 0; i < examples.size(); ++i) {
    model.graph.inputs()[i]->name = model.inputs[i].name;
    model.graph.inputs()[i]->info = ValueInfo::of(model.inputs[i]);
  }
  prepare_model(model, {.optimization = Optimization::kBasic});
  onnx::write_model(model, path, {.opset = options.opset});
}

void export_onnx(nn::Module& module, const Tensor& example, const std::filesystem::path& path,
                 const ExportOptions& options) {
  std::vector<std::pair<nn::Module*, bool>> modes;
  for (nn::Module* part : module.modules()) modes.emplace_back(part, part->is_training());
  const ScopeExit restore([&] {
    for (const auto& [part, was_training] : modes) part->train(was_training);
  });
  module.eval();
  export_onnx([&](const Tensors& inputs) { return Tensors{module(inputs[0])}; }, {example}, module.state_dict(), path,
              options);
}

}  // namespace ferrule
