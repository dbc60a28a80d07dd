#include "cuda/chain_source.h"

#include <algorithm>

#include "core/check.h"

namespace ferrule::cuda {
namespace {

std::string_view name_of(DataType type) {
  switch (type) {
    case DataType::kFloat32: return "float";
    case DataType::kFloat16: return "Half";
    case DataType::kBFloat16: return "BFloat16";
    case DataType::kFloat64: return "double";
    case DataType::kInt64: return "int64_t";
    case DataType::kInt32: return "int32_t";
    case DataType::kInt8: return "int8_t";
    default: return "uint8_t";
  }
}

// A GPU divides and multiplies those several times faster.
bool fits_32_bits(const Pointwise& kernel) {
  const auto is_near = [&](const Array& array) {
    int64_t reach = 0;
    for (int axis = 0; axis < kernel.walk.rank; ++axis) reach += std::abs(array.steps[axis]) * kernel.walk.sizes[axis];
    return reach <= INT32_MAX;
  };
  return kernel.walk.count <= INT32_MAX && is_near(kernel.result) && std::ranges::all_of(kernel.operands, is_near);
}

std::string expression_of(const Pointwise& kernel, int index) {
  const auto& [kind, opcode, arguments, alpha, beta] = kernel.formula.terms.at(index);
  if (kind == Formula::Term::Kind::kConstant) return format_text("arguments.alphas[{}]", index);
  if (kind == Formula::Term::Kind::kOperation) {
    return format_text("apply(Opcode({}), t{}, t{}, t{}, arguments.alphas[{}], arguments.betas[{}])",
                       static_cast<int>(opcode), arguments[0], arguments[1], arguments[2], index, index);
  }
  const DataType type = kernel.operands.at(arguments[0]).type;
  return format_text("float(position.in<{}>(arguments.operands[{}]){})", name_of(type), arguments[0],
                     type == DataType::kBool ? " != 0" : "");
}

}  // namespace

std::string chain_source(const Pointwise& kernel) {
  std::string body;
  for (int i = 0; i < kernel.formula.length; ++i)
    body += format_text("    const float t{} = {};\n", i, expression_of(kernel, i));
  return format_text(R"(#include "cuda/kernels/chain.h"
using namespace ferrule;
using namespace ferrule::cuda;
struct Chain {{
  using Index = {};
  using Position = ChainPosition<Index, {}>;
  using Result = {};
  FERRULE_ON_ANY_DEVICE static float evaluate(const ChainArguments& arguments, const Position& position) {{
{}    return t{};
  }}
}};
#ifdef __CUDACC__
extern "C" __global__ void __launch_bounds__(kChainLanes) chain(const __grid_constant__ ChainArguments arguments) {{
  run_chain<Chain>(arguments, blockIdx.x, threadIdx.x);
}}
#endif
)",
                     fits_32_bits(kernel) ? "int32_t" : "int64_t", std::max(kernel.walk.rank, 1),
                     name_of(kernel.result.type), body, kernel.formula.length - 1);
}

ChainArguments chain_arguments(const Pointwise& kernel) {
  ChainArguments arguments{};
  const auto describe = [](const Array& array, ChainArguments::Operand& operand) {
    operand.data = array.data;
    std::ranges::copy(array.steps, operand.steps);
  };
  arguments.count = kernel.walk.count;
  std::ranges::copy(kernel.walk.sizes, arguments.sizes);
  describe(kernel.result, arguments.result);
  for (int i = 0; i < kMaxOperands; ++i) describe(kernel.operands.at(i), arguments.operands[i]);
  for (int i = 0; i < kernel.formula.length; ++i) {
    arguments.alphas[i] = kernel.formula.terms.at(i).alpha;
    arguments.betas[i] = kernel.formula.terms.at(i).beta;
  }
  return arguments;
}

}  // namespace ferrule::cuda
