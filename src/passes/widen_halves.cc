// Has operators on 16-bit floats run on the float kernels. Each result is still rounded, as the reference's is.
#include <set>

#include "ops/op_def.h"
#include "passes/rewrites.h"

namespace ferrule {

Edge* widen_halves(const GraphBuilder& build, const Node& node) {
  // Those that models spend their time in.
  static const std::set<std::string_view> kNames{"Add",
                                                 "AveragePool",
                                                 "Clip",
                                                 "Conv",
                                                 "ConvTranspose",
                                                 "Div",
                                                 "Erf",
                                                 "Gelu",
                                                 "Gemm",
                                                 "GlobalAveragePool",
                                                 "InstanceNormalization",
                                                 "LayerNormalization",
                                                 "MatMul",
                                                 "MaxPool",
                                                 "Mul",
                                                 "Pow",
                                                 "RMSNormalization",
                                                 "ReduceMean",
                                                 "Relu",
                                                 "Resize",
                                                 "Sigmoid",
                                                 "Softmax",
                                                 "Sqrt",
                                                 "Sub",
                                                 "Tanh"};
  const DataType type = node.output()->info.type;
  if (type != DataType::kFloat16 && type != DataType::kBFloat16) return nullptr;
  if (!node.domain.empty() || !kNames.contains(node.op_type) || !node.def->has(kWidens)) return nullptr;
  std::vector<Edge*> inputs = node.inputs();
  for (Edge*& input : inputs) {
    if (input && input->info.type == type) input = build.cast(input, DataType::kFloat32);
  }
  return build.cast(build.op(node.op_type, std::move(inputs), node.attributes), type);
}

}  // namespace ferrule
