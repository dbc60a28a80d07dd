// A function as an ONNX model. It is traced on batches of three sizes, and the constants in which the traces differ are
// then computed from the size of the batch.
#include <algorithm>
#include <cstring>

#include "core/scope_exit.h"
#include "ferrule/saving.h"
#include "graph/builder.h"
#include "onnx/writer.h"
#include "runtime/engine_internals.h"
#include "train/dispatch.h"
#include "train/plan_cache.h"
#include "train/trace.h"

namespace ferrule {
namespace {

// Two sizes give a line and the third confirms it. Models seldom have axes of these sizes.
constexpr std::array<int64_t, 3> kBatches{7, 11, 13};
constexpr const char* kBatchName = "batch";

struct Traced {
  Graph graph;
  Tensors inputs;
  Tensors outputs;
};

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

[[noreturn]] void refuse_dynamic_batch(std::string_view reason) {
  fail(ErrorCode::kUnsupported,
       "the batch cannot be made dynamic, because {} depends on its size; choose another "
       "batch_axis, or none",
       reason);
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && a.shape() == b.shape() &&
         (a.data() == b.data() || std::memcmp(a.data(), b.data(), a.byte_size()) == 0);
}

bool repeats_one_element(const Tensor& tensor, const Tensor& first) {
  const size_t size = element_size(tensor.type());
  const auto* const bytes = static_cast<const char*>(tensor.data());
  return tensor.size() > 0 && std::memcmp(bytes, first.data(), size) == 0 &&
         std::memcmp(bytes, bytes + size, tensor.byte_size() - size) == 0;
}

/// Rewrites the first trace, so that it holds for any batch.
class DynamicBatch {
 public:
  DynamicBatch(std::vector<Traced>& traces, int64_t axis) : graph_(traces[0].graph), axis_(axis) {
    std::vector<std::list<Node>::iterator> twins;
    for (Traced& traced : traces) {
      if (traced.graph.nodes().size() != graph_.nodes().size()) refuse_dynamic_batch("the number of operations");
      twins.push_back(traced.graph.nodes().begin());
    }
    while (twins[0] != graph_.nodes().end()) {
      generalize({&*twins[0], &*twins[1], &*twins[2]});
      for (auto& twin : twins) ++twin;
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      if (graph_.outputs()[i]->constant() &&
          !are_equal(graph_.outputs()[i]->constant()->load(), traces[1].outputs[i].contiguous()))
        refuse_dynamic_batch("an output that is not computed from the inputs");
    }
  }

 private:
  using Three = std::array<Tensor, kBatches.size()>;

  static std::string settings_of(const Node& node) {
    train::PlanKey key;
    key.add_operation(node);
    for (const Edge* input : node.inputs()) key.add_bytes(input == nullptr ? 0 : input->constant() ? 1 : 2);
    return key.bytes();
  }

  void generalize(const std::array<Node*, kBatches.size()>& twins) {
    Node& node = *twins[0];
    for (const Node* twin : twins) {
      if (settings_of(*twin) != settings_of(node)) refuse_dynamic_batch("the form of " + node.op_type);
    }
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (!node.input(i) || !node.input(i)->constant()) continue;
      Three values;
      std::ranges::transform(twins, values.begin(),
                             [&](const Node* twin) { return twin->input(i)->constant()->load(); });
      if (are_equal(values[0], values[1]) && are_equal(values[0], values[2])) continue;
      graph_.set_input(node, i, computed(node, values, node.is("Reshape") && i == 1));
    }
  }

  Edge* computed(Node& node, const Three& values, bool may_infer_one) {
    const GraphBuilder build(graph_, node);
    if (values[0].shape() == values[1].shape()) return linear(build, node, values, may_infer_one);
    if (!std::ranges::all_of(values, [&](const Tensor& value) { return repeats_one_element(value, values[0]); }))
      refuse_dynamic_batch("a constant of " + node.op_type);
    Three shapes;
    std::ranges::transform(values, shapes.begin(), [](const Tensor& value) { return train::ints(value.shape()); });
    Edge* const element = build.constant(TensorInternals::view(values[0], {}, {}).clone());
    return build.op("Expand", {element, linear(build, node, shapes, false)});
  }

  // Each element as `slope * batch + offset`.
  Edge* linear(const GraphBuilder& build, const Node& node, const Three& values, bool may_infer_one) {
    const DataType type = values[0].type();
    const auto wide = [&](size_t i) { return cast(values[i], DataType::kFloat64); };
    if (values[0].shape() != values[1].shape() || values[0].shape() != values[2].shape())
      refuse_dynamic_batch("a rank");
    const Tensor slopes = cast((wide(1) - wide(0)) / (kBatches[1] - kBatches[0]), type);
    const Tensor offsets = values[0] - slopes * kBatches[0];
    for (size_t i = 0; i < kBatches.size(); ++i) {
      if (!are_equal(slopes * static_cast<double>(kBatches[i]) + offsets, values[i]))
        refuse_dynamic_batch("a constant of " + node.op_type);
    }
    if (may_infer_one && sum(ne(slopes, 0)).item() == 1 && min(values[0]).item() > 0)
      return build.constant(where(eq(slopes, 0), values[0], -1));
    Edge* const batch =
        build.op("Gather", {build.op("Shape", {graph_.inputs()[0]}), build.constant(Tensor::scalar(axis_))});
    return build.op("Add",
                    {build.op("Mul", {build.cast(batch, type), build.constant(slopes)}), build.constant(offsets)});
  }

  Graph& graph_;
  int64_t axis_;
};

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
    const DynamicBatch rewrite(traces, *options.batch_axis);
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
  const ScopeExit restore([&, was_training = module.is_training()] { module.train(was_training); });
  module.eval();
  export_onnx([&](const Tensors& inputs) { return Tensors{module(inputs[0])}; }, {example}, module.state_dict(), path,
              options);
}

}  // namespace ferrule
