// Operators that others have written against ONNX Runtime's interface.
#pragma once

#include "objects.h"
#include "ops/kernel_context.h"
#include "ops/kernel_factory.h"

namespace ferrule::ort {

/// What a kernel is told of its node. It lives as long as the kernel.
struct KernelInfo {
  NodeDescription node;
  Logger logger;
  std::map<size_t, Value> constants{};  ///< The inputs that the kernel has asked for.
};

/// One call of a kernel.
struct KernelCall {
  const KernelInfo& info;
  KernelContext& context;
  std::span<const DataType> output_types;
  std::vector<Value> inputs{};
  std::vector<Value> outputs{};
};

struct ShapeInference {
  const KernelInfo& info;
  std::vector<TensorInfo> inputs{};
  std::vector<DataType> output_types{};
};

/// The layout of OrtCustomOp, as far as we read it. The fields that are newer than `version` do not exist.
struct CustomOp {
  enum Characteristic : int { kRequired, kOptional, kVariadic };
  template <class Result, class... Args>
  using Method = Result (*)(const CustomOp*, Args...);

  uint32_t version;
  Method<void*, const void*, const KernelInfo*> create_kernel;
  Method<const char*> name;
  Method<const char*> provider;
  Method<int, size_t> input_type;
  Method<size_t> input_count;
  Method<int, size_t> output_type;
  Method<size_t> output_count;
  void (*compute)(void* kernel, KernelCall*);
  void (*destroy_kernel)(void* kernel);
  // Since version 8.
  Method<int, size_t> input_characteristic;
  Method<int, size_t> output_characteristic;
  // Since 13 and 14: the inputs' kind of memory, and the rules for variadic operands.
  std::array<void*, 5> unread;
  // Since 16.
  Method<Status*, const void*, const KernelInfo*, void**> create_kernel_with_status;
  Status* (*compute_with_status)(void* kernel, KernelCall*);
  // Since 17.
  Method<Status*, ShapeInference*> infer_shapes;
  Method<int> first_opset;
  Method<int> last_opset;
};

TensorInfo tensor_info_of(const ValueInfo& info);

}  // namespace ferrule::ort
