// What the kernels of custom operators call.
#include "core/data_type.h"
#include "custom_op.h"

namespace ferrule::ort {
namespace {

const AttributeValue* find_attribute(const KernelInfo& info, std::string_view name) {
  const auto found = info.node.attributes.find(name);
  return found == info.node.attributes.end() ? nullptr : &found->second;
}

template <class T>
const T& content_of(const AttributeValue& attribute) {
  if (const T* const content = std::get_if<T>(&attribute)) return *content;
  throw Status(kFail, "the attribute has another type");
}

// Libraries tell an absent attribute by the code, and take their default.
template <class T>
const T& attribute_of(const KernelInfo& info, std::string_view name) {
  const T* const content = std::get_if<T>(find_attribute(info, name));
  if (!content) throw Status(kFail, "the node has no attribute '" + std::string(name) + "' of that type");
  return *content;
}

std::vector<float> as_floats(const std::vector<double>& numbers) { return {numbers.begin(), numbers.end()}; }

// Strings in a list each end in a null, and a single one does not.
std::string bytes_of(const AttributeValue& attribute, int type) {
  enum Type : int { kInt = 1, kInts, kFloat, kFloats, kString, kStrings };
  const auto raw = [](const auto& items) {
    return std::string(reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes());
  };
  switch (type) {
    case kInt: return raw(std::vector{content_of<int64_t>(attribute)});
    case kInts: return raw(content_of<std::vector<int64_t>>(attribute));
    case kFloat: return raw(as_floats({content_of<double>(attribute)}));
    case kFloats: return raw(as_floats(content_of<std::vector<double>>(attribute)));
    case kString: return content_of<std::string>(attribute);
    case kStrings:
      return join(content_of<std::vector<std::string>>(attribute), "",
                  [](const std::string& text) { return text + '\0'; });
    default: throw Status(kInvalidArgument, "attributes of that type cannot be read as bytes");
  }
}

void add_attribute_slots(Table& table) {
  using Name = std::string_view;
  table.add("KernelInfoGetAttribute_float",
            [](const KernelInfo& info, Name name) { return static_cast<float>(attribute_of<double>(info, name)); });
  table.add("KernelInfoGetAttribute_int64",
            [](const KernelInfo& info, Name name) { return attribute_of<int64_t>(info, name); });
  table.add("KernelInfoGetAttribute_string", [](const KernelInfo& info, Name name, char* text, size_t& size) {
    copy_out(attribute_of<std::string>(info, name), text, size);
  });
  table.add("KernelInfoGetAttributeArray_float", [](const KernelInfo& info, Name name, float* numbers, size_t& size) {
    copy_out<float>(as_floats(attribute_of<std::vector<double>>(info, name)), numbers, size);
  });
  table.add("KernelInfoGetAttributeArray_int64", [](const KernelInfo& info, Name name, int64_t* numbers, size_t& size) {
    copy_out<int64_t>(attribute_of<std::vector<int64_t>>(info, name), numbers, size);
  });
  table.add("KernelInfoGetAttribute_tensor", [](const KernelInfo& info, Name name, Allocator*) {
    return std::make_unique<Value>(Value::of(attribute_of<Tensor>(info, name).clone()));
  });
  table.add("ReadOpAttr", [](const AttributeValue& attribute, int type, char* data, size_t room, size_t& size) {
    const std::string bytes = bytes_of(attribute, type);
    size = bytes.size();
    require(room >= size, "the buffer is too small for the attribute");
    bytes.copy(array_of(data, size).data(), size);
  });
}

template <auto kOperands>
void add_operand_slots(Table& table, Table::Slot count, Table::Slot name, Table::Slot type) {
  static constexpr auto kAt = [](const KernelInfo& info, size_t index) -> const NodeDescription::Operand& {
    require(index < (info.node.*kOperands).size(), "the index is out of range");
    return (info.node.*kOperands)[index];
  };
  table.add(count, [](const KernelInfo& info) { return (info.node.*kOperands).size(); });
  table.add(name, [](const KernelInfo& info, size_t index, char* text, size_t& size) {
    copy_out(kAt(info, index).name, text, size);
  });
  table.add(type, [](const KernelInfo& info, size_t index) {
    return std::make_unique<TypeInfo>(TypeInfo{FERRULE_TENSOR, tensor_info_of(kAt(info, index).info)});
  });
}

void add_info_slots(Table& table) {
  add_operand_slots<&NodeDescription::inputs>(table, "KernelInfo_GetInputCount", "KernelInfo_GetInputName",
                                              "KernelInfo_GetInputTypeInfo");
  add_operand_slots<&NodeDescription::outputs>(table, "KernelInfo_GetOutputCount", "KernelInfo_GetOutputName",
                                               "KernelInfo_GetOutputTypeInfo");
  table.add("KernelInfo_GetNodeName",
            [](const KernelInfo& info, char* text, size_t& size) { copy_out(info.node.name, text, size); });
  table.add("KernelInfoGetConstantInput_tensor", [](KernelInfo& info, size_t index, int& is_constant) {
    if (index < info.node.inputs.size() && info.node.inputs[index].constant && !info.constants.contains(index))
      info.constants[index] = Value::of(info.node.inputs[index].constant->load().clone());
    is_constant = info.constants.contains(index) ? 1 : 0;
    return is_constant != 0 ? &info.constants.at(index) : nullptr;
  });
  table.add("CopyKernelInfo", [](const KernelInfo& info) {
    auto copy = std::make_unique<KernelInfo>(info);
    for (auto& input : copy->node.inputs) input.constant = nullptr;
    return copy;
  });
  table.add_release<KernelInfo>("ReleaseKernelInfo");
  table.add("KernelInfoGetAllocator", [](const KernelInfo&, int) { return default_allocator(); });
  table.add("KernelInfo_GetLogger", [](const KernelInfo& info) { return &info.logger; });
  table.add("Logger_GetLoggingSeverityLevel", [](const Logger& logger) { return static_cast<int>(logger.threshold); });
  table.add("Logger_LogMessage", [](const Logger& logger, int severity, std::string_view message) {
    logger.log(static_cast<Severity>(std::clamp(severity, 0, 4)), message);
  });
}

// Null for an output that the node does not have.
Value* make_output(KernelCall& call, size_t index, const Shape& shape) {
  if (index >= call.outputs.size() || call.info.node.outputs[index].name.empty()) return nullptr;
  Value& output = call.outputs[index];
  require_whole_bytes(static_cast<int>(call.output_types[index]));
  if (!output.handle) output = Value::of(call.context.new_tensor(call.output_types[index], shape));
  require(output.handle->value.tensor().shape() == shape, "the output has been given another shape already");
  return &output;
}

void add_call_slots(Table& table) {
  table.add("KernelContext_GetInputCount", [](const KernelCall& call) { return call.inputs.size(); });
  table.add("KernelContext_GetOutputCount", [](const KernelCall& call) { return call.outputs.size(); });
  table.add("KernelContext_GetInput", [](const KernelCall& call, size_t index) {
    return index < call.inputs.size() && call.inputs[index].handle ? &call.inputs[index] : nullptr;
  });
  table.add("KernelContext_GetOutput", [](KernelCall& call, size_t index, const int64_t* shape, size_t rank) {
    return make_output(call, index, array_of(shape, rank));
  });
  table.add("KernelContext_GetLogger", [](const KernelCall& call) { return &call.info.logger; });
  table.add("KernelContext_GetAllocator", [](const KernelCall&, const MemoryInfo&) { return default_allocator(); });
  table.add("KernelContext_GetScratchBuffer",
            [](const KernelCall&, const MemoryInfo&, size_t bytes) { return default_allocator()->array<char>(bytes); });
  table.add("KernelContext_GetGPUComputeStream", [](const KernelCall&) -> void* { return nullptr; });
  table.add("KernelContext_ParallelFor",
            [](const KernelCall& call, void (*task)(void*, size_t), int64_t count, size_t /*batches*/, void* data) {
              not_null(task);
              call.context.threads().for_ranges(count, 1, [&](int64_t begin, int64_t end, int /*worker*/) {
                for (int64_t i = begin; i < end; ++i) task(data, i);
              });
            });
}

// Only the types are kept, since the kernel sizes its outputs itself.
void add_inference_slots(Table& table) {
  table.add("ShapeInferContext_GetInputCount", [](const ShapeInference& inference) { return inference.inputs.size(); });
  table.add("ShapeInferContext_GetInputTypeShape",
            [](ShapeInference& inference, size_t index) { return &inference.inputs.at(index); });
  table.add("ShapeInferContext_GetAttribute", [](const ShapeInference& inference, std::string_view name) {
    const AttributeValue* const attribute = find_attribute(inference.info, name);
    require(attribute != nullptr, "the node has no such attribute");
    return attribute;
  });
  table.add("ShapeInferContext_SetOutputTypeShape",
            [](ShapeInference& inference, size_t index, const TensorInfo& info) {
              DataType& type = inference.output_types.at(index);
              if (type == DataType::kUndefined && info.type != 0) type = data_type_from_code(info.type);
            });
}

}  // namespace

void add_kernel_slots(Table& table) {
  add_attribute_slots(table);
  add_info_slots(table);
  add_call_slots(table);
  add_inference_slots(table);
}

}  // namespace ferrule::ort
