// Has products of 16-bit floats run on the float kernels. Their results are rounded once, as the reference's are.
#include <algorithm>
#include <array>

#include "passes/rewrites.h"

namespace ferrule {

Edge* widen_product(const GraphBuilder& build, const Node& node) {
  static constexpr std::array<std::string_view, 4> kProducts{"Conv", "ConvTranspose", "Gemm", "MatMul"};
  const DataType type = node.output()->info.type;
  if (type != DataType::kFloat16 && type != DataType::kBFloat16) return nullptr;
  if (std::ranges::none_of(kProducts, [&](std::string_view name) { return node.is(name); })) return nullptr;
  std::vector<Edge*> inputs = node.inputs();
  for (Edge*& input : inputs) input = input ? build.cast(input, DataType::kFloat32) : nullptr;
  return build.cast(build.op(node.op_type, std::move(inputs), node.attributes), type);
}

}  // namespace ferrule
