// Custom operators that make a kernel for each node, and size their outputs as they run.
#pragma once

#include <memory>
#include <optional>

#include "ferrule/custom_operator.h"
#include "graph/constant.h"
#include "graph/value_info.h"

namespace ferrule {

class KernelContext;

struct NodeDescription {
  /// An input or an output. One that is omitted has no name.
  struct Operand {
    std::string name{};
    ValueInfo info{};        ///< For an output, what the model declares.
    ConstantPtr constant{};  ///< It can be loaded only while the kernel is being made.
  };

  std::string name;
  std::optional<int64_t> opset;  ///< Of the operator's domain.
  AttributeMap attributes;
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
};

class NodeKernel {
 public:
  virtual ~NodeKernel() = default;

  virtual DataType output_type(size_t index) const = 0;
  /// Sets the outputs. Several threads may call it at once.
  virtual void run(KernelContext& context) const = 0;
};

class KernelFactory {
 public:
  virtual ~KernelFactory() = default;

  /// Is called once for each node, when the model is built.
  virtual std::unique_ptr<NodeKernel> make_kernel(NodeDescription node) const = 0;
};

/// An operator whose `kernel` only carries the factory, so that the public struct needs no field for that.
CustomOperator operator_made_by(std::shared_ptr<const KernelFactory> factory, std::string domain, std::string name);

}  // namespace ferrule
