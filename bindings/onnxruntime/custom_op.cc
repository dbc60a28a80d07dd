// Choosing an OrtCustomOp for a node, and making and running its kernel.
#include "custom_op.h"

#include "core/data_type.h"

namespace ferrule::ort {
namespace {

using Operands = std::vector<NodeDescription::Operand>;

/// An operator's inputs, or its outputs.
struct Parameters {
  static Parameters inputs_of(const CustomOp& op) {
    return {op, op.input_count(&op), op.input_type, op.version >= 8 ? op.input_characteristic : nullptr};
  }
  static Parameters outputs_of(const CustomOp& op) {
    return {op, op.output_count(&op), op.output_type, op.version >= 8 ? op.output_characteristic : nullptr};
  }

  bool is(CustomOp::Characteristic kind, size_t index) const {
    return (characteristic ? characteristic(&op, index) : CustomOp::kRequired) == kind;
  }
  /// kUndefined stands for any type.
  DataType type_at(size_t index) const {
    const int code = type(&op, std::min(index, count - 1));
    return code == 0 ? DataType::kUndefined : data_type_from_code(code);
  }

  /// Says why they do not take these operands, or nothing.
  std::string objection_to(const Operands& operands, std::string_view role) const {
    if (operands.size() > count && (count == 0 || !is(CustomOp::kVariadic, count - 1)))
      return format_text("it takes at most {} {}s, but the node has {}", count, role, operands.size());
    for (size_t i = 0; i < std::max(count, operands.size()); ++i) {
      if (i >= operands.size() || operands[i].name.empty()) {
        if (i < count && is(CustomOp::kRequired, i)) return format_text("it needs {} {}", role, i);
        continue;
      }
      const DataType actual = operands[i].info.type;
      if (actual != DataType::kUndefined && type_at(i) != DataType::kUndefined && actual != type_at(i))
        return format_text("its {} {} must be {}, but is {}", role, i, type_at(i), actual);
    }
    return {};
  }

  const CustomOp& op;
  size_t count;
  CustomOp::Method<int, size_t> type;
  CustomOp::Method<int, size_t> characteristic;
};

std::string objection_to(const CustomOp& op, const NodeDescription& node) {
  if (op.version >= 17 && node.opset) {
    if ((op.first_opset && *node.opset < op.first_opset(&op)) || (op.last_opset && *node.opset > op.last_opset(&op)))
      return format_text("it is not defined for opset {} of its domain", *node.opset);
  }
  const std::string objection = Parameters::inputs_of(op).objection_to(node.inputs, "input");
  return objection.empty() ? Parameters::outputs_of(op).objection_to(node.outputs, "output") : objection;
}

// An output of any type has the one that the operator infers, or that the model declares, or that of the last input
// of any type.
std::vector<DataType> output_types_of(const CustomOp& op, const KernelInfo& info) {
  const NodeDescription& node = info.node;
  ShapeInference inference{info};
  DataType generic = DataType::kUndefined;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    inference.inputs.push_back(tensor_info_of(node.inputs[i].info));
    if (!node.inputs[i].name.empty() && Parameters::inputs_of(op).type_at(i) == DataType::kUndefined)
      generic = node.inputs[i].info.type;
  }
  std::vector<DataType>& types = inference.output_types;
  for (size_t i = 0; i < node.outputs.size(); ++i) types.push_back(Parameters::outputs_of(op).type_at(i));
  if (op.version >= 17 && op.infer_shapes && std::ranges::count(types, DataType::kUndefined) > 0)
    succeed(op.infer_shapes(&op, &inference));
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] == DataType::kUndefined) types[i] = node.outputs[i].info.type;
    if (types[i] == DataType::kUndefined) types[i] = generic;
    check(types[i] != DataType::kUndefined, "neither its library nor the model says what type output {} has", i);
  }
  return std::move(types);
}

class CustomKernel final : public NodeKernel {
 public:
  CustomKernel(const CustomOp& op, KernelInfo info)
      : op_(op), info_(std::move(info)), output_types_(output_types_of(op, info_)) {
    const void* const api = api_base().api(op.version);
    check(api != nullptr, "its library is for version {} of ONNX Runtime's interface, which is too new", op.version);
    if (op.version >= 16 && op.create_kernel_with_status) {
      succeed(op.create_kernel_with_status(&op, api, &info_, &kernel_));
    } else {
      kernel_ = op.create_kernel(&op, api, &info_);
    }
    for (auto& input : info_.node.inputs) input.constant = nullptr;
  }
  CustomKernel(const CustomKernel&) = delete;
  CustomKernel& operator=(const CustomKernel&) = delete;
  ~CustomKernel() override { op_.destroy_kernel(kernel_); }

  DataType output_type(size_t index) const override { return output_types_.at(index); }

  void run(KernelContext& context) const override {
    KernelCall call{info_, context, output_types_};
    for (size_t i = 0; i < context.num_inputs(); ++i)
      call.inputs.push_back(context.has_input(i) ? Value::of(context.input_value(i)) : Value());
    call.outputs.resize(output_types_.size());
    if (op_.version >= 16 && op_.compute_with_status) {
      succeed(op_.compute_with_status(kernel_, &call));
    } else {
      op_.compute(kernel_, &call);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].handle) context.set_output(i, call.outputs[i].handle->value);
    }
  }

 private:
  const CustomOp& op_;
  KernelInfo info_;
  std::vector<DataType> output_types_;
  void* kernel_ = nullptr;
};

/// The operators of one name, which differ in their types or their opsets.
class Overloads final : public KernelFactory {
 public:
  Overloads(std::vector<const CustomOp*> operators, Logger logger)
      : operators_(std::move(operators)), logger_(std::move(logger)) {}

  std::unique_ptr<NodeKernel> make_kernel(NodeDescription node) const override {
    std::vector<std::string> objections;
    for (const CustomOp* op : operators_) {
      if (objections.emplace_back(objection_to(*op, node)).empty())
        return std::make_unique<CustomKernel>(*op, KernelInfo{std::move(node), logger_});
    }
    fail(ErrorCode::kInvalidModel, "{}", join(objections, "; or else "));
  }

 private:
  std::vector<const CustomOp*> operators_;
  Logger logger_;
};

}  // namespace

TensorInfo tensor_info_of(const ValueInfo& info) {
  TensorInfo result{.type = static_cast<int>(info.type), .has_shape = info.shape.has_value()};
  for (const Dim& size : info.shape.value_or(Dims())) result.shape.push_back(size.is_constant() ? size.value() : -1);
  return result;
}

std::vector<CustomOperator> operators_of(std::span<const OperatorDomain> domains, const Logger& logger) {
  std::map<std::pair<std::string, std::string>, std::vector<const CustomOp*>> by_name;
  for (const OperatorDomain& domain : domains) {
    for (const CustomOp* op : *domain.operators) {
      const char* const provider = op->provider(op);
      if (provider == nullptr || is_cpu_provider(provider)) by_name[{domain.name, op->name(op)}].push_back(op);
    }
  }
  std::vector<CustomOperator> operators;
  operators.reserve(by_name.size());
  for (const auto& [key, overloads] : by_name) {
    operators.push_back(operator_made_by(std::make_shared<Overloads>(overloads, logger), key.first, key.second));
  }
  return operators;
}

}  // namespace ferrule::ort
