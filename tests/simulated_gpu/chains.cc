// Runs the source of an elementwise chain on the host. A compiler takes too long for the thousands that the tests make,
// so those are read back from their text, which checks what the source says but not that it compiles.
#include <re2/re2.h>

#include <cstdlib>
#include <vector>

#include "core/check.h"
#include "core/hash.h"
#include "core/narrow_float.h"
#include "core/os/files.h"
#include "core/os/paths.h"
#include "core/os/shared_library.h"
#include "simulated_gpu/simulated_gpu.h"

namespace ferrule::cuda {
namespace {

// The library's own conversions are hidden from other modules, so they are passed in.
constexpr std::string_view kHarness = R"(
static decltype(&decode_narrow_float) decode;
static decltype(&encode_narrow_float) encode;
double ferrule::decode_narrow_float(uint16_t bits, DataType type) { return decode(bits, type); }
uint16_t ferrule::encode_narrow_float(double value, DataType type, Rounding how) { return encode(value, type, how); }
extern "C" void run(const ChainArguments& arguments, decltype(decode) decoder, decltype(encode) encoder) {
  decode = decoder;
  encode = encoder;
  for (int64_t block = 0; block * kChainBlockElements < arguments.count; ++block) {
    for (int lane = kChainLanes; lane-- > 0;) run_chain<Chain>(arguments, block, lane);
  }
}
)";

std::function<void(const ChainArguments&)> compiled(const std::string& source, const std::string& compiler) {
  const std::string name = path_text(std::filesystem::absolute(format_text("chain-{:x}", hash_of(source))));
  write_file(name + ".cc", source + std::string(kHarness));
  // NOLINTNEXTLINE(cert-env33-c, concurrency-mt-unsafe)
  check(std::system(format_text("{0} '{1}.cc' -o '{1}.so'", compiler, name).c_str()) == 0, "a chain does not compile");
  auto* const run =
      os::SharedLibrary(name + ".so")
          .function<void(const ChainArguments&, decltype(&decode_narrow_float), decltype(&encode_narrow_float))>("run");
  return [run](const ChainArguments& arguments) { run(arguments, decode_narrow_float, encode_narrow_float); };
}

DataType type_named(const std::string& name, bool is_compared_with_zero = false) {
  using enum DataType;
  static const auto& kTypes = *new std::map<std::string, DataType>{
      {"float", kFloat32}, {"Half", kFloat16},  {"BFloat16", kBFloat16}, {"double", kFloat64},
      {"int64_t", kInt64}, {"int32_t", kInt32}, {"int8_t", kInt8},       {"uint8_t", kUInt8}};
  return is_compared_with_zero ? kBool : kTypes.at(name);
}

Pointwise read_back(const std::string& source) {
  static const RE2& kHead = *new RE2(R"(ChainPosition<Index, (\d)>;\s*using Result = (\w+);)");
  static const RE2& kTerm = *new RE2(R"(const float t\d+ = (.*);)");
  static const RE2& kOperand = *new RE2(R"(float\(position.in<(\w+)>\(arguments.operands\[(\d+)\]\)( != 0)?\))");
  static const RE2& kOperation = *new RE2(R"(apply\(Opcode\((\d+)\), t(\d+), t(\d+), t(\d+),)");
  Pointwise kernel;
  std::string type;
  check(RE2::PartialMatch(source, kHead, &kernel.walk.rank, &type), "a chain has an unknown form");
  kernel.result.type = type_named(type);
  std::string expression;
  for (re2::StringPiece rest(source); RE2::FindAndConsume(&rest, kTerm, &expression);) {
    Formula::Term& term = kernel.formula.terms.at(kernel.formula.length++);
    std::array<int, 3> arguments{};
    std::string comparison;
    int opcode = 0;
    if (RE2::FullMatch(expression, kOperand, &type, arguments.data(), &comparison)) {
      term.kind = Formula::Term::Kind::kOperand;
      kernel.operands.at(arguments[0]).type = type_named(type, !comparison.empty());
    } else if (!RE2::PartialMatch(expression, kOperation, &opcode, arguments.data(), &arguments[1], &arguments[2])) {
      term.kind = Formula::Term::Kind::kConstant;
    }
    term.opcode = static_cast<Opcode>(opcode);
    std::ranges::transform(arguments, term.arguments.begin(), [](int each) { return static_cast<uint8_t>(each); });
  }
  return kernel;
}

}  // namespace

std::function<void(const ChainArguments&)> load_chain(const std::string& source, const std::string& compiler) {
  if (!compiler.empty()) return compiled(source, compiler);
  return [form = read_back(source)](const ChainArguments& arguments) {
    Pointwise kernel = form;
    const auto place = [](const ChainArguments::Operand& operand, Array& array) {
      array.data = operand.data;
      std::ranges::copy(operand.steps, array.steps.begin());
    };
    kernel.walk.count = arguments.count;
    std::ranges::copy(arguments.sizes, kernel.walk.sizes.begin());
    place(arguments.result, kernel.result);
    for (int i = 0; i < kMaxOperands; ++i) place(arguments.operands[i], kernel.operands.at(i));
    for (int i = 0; i < kMaxTerms; ++i) {
      kernel.formula.terms.at(i).alpha = arguments.alphas[i];
      kernel.formula.terms.at(i).beta = arguments.betas[i];
    }
    run_grid(kernel, nullptr);
  };
}

}  // namespace ferrule::cuda
