#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "ops/typed_attributes.h"

namespace ferrule {

class KernelContext;
class ShapeContext;
struct PointwiseWriter;

/// How many inputs or outputs a node may have, captures aside. The first `least` cannot be omitted.
struct Arity {
  static constexpr int kAny = std::numeric_limits<int>::max();

  constexpr Arity(int exactly) : least(exactly), most(exactly) {}
  constexpr Arity(int least, int most) : least(least), most(most) {}

  int least;
  int most;
};

/// A set of a node's inputs, by position.
class InputSet {
 public:
  constexpr InputSet() = default;
  constexpr InputSet(std::initializer_list<int> positions) {
    for (const int position : positions) bits_ |= 1U << position;
  }
  static constexpr InputSet all() {
    InputSet set;
    set.bits_ = ~0U;
    return set;
  }

  constexpr bool empty() const { return bits_ == 0; }
  constexpr bool contains(size_t position) const { return ((bits_ >> std::min<size_t>(position, 31)) & 1U) != 0; }

 private:
  uint32_t bits_ = 0;
};

/// What passes and backends need to know of a whole class of operators.
enum OpTraits : uint16_t {
  /// The kernel computes in float and double. Narrower floats are converted on the way in and out.
  kWidens = 1 << 0,
  /// The kernel makes its own outputs, because their shapes depend on data or they are not plain tensors. Only such
  /// operators take sequences, maps and optionals.
  kDynamic = 1 << 1,
  /// Two runs on the same inputs may differ, so the node is never folded or merged with its twin.
  kRandom = 1 << 2,
  /// The kernel reads the types and shapes of its inputs, and never their elements.
  kReadsOnlyShapes = 1 << 3,
  /// Each result is an element of the first input, or a filler. An operator with `moved_inputs` need not say so.
  kMovesElements = 1 << 4,
  /// It sums products along an axis, as a GEMM, a convolution or a recurrent layer does.
  kContracts = 1 << 5,
  /// Each row along `axis`, which is the last by default, depends on that row alone.
  kRowWise = 1 << 6,
  /// Each item of the first axis depends on that item alone.
  kPerItem = 1 << 7,
  /// The least error in a float input can make the result jump.
  kDiscontinuous = 1 << 8,
  /// The results are whole numbers.
  kRounds = 1 << 9,
  /// A small error in its inputs stays small, so 16-bit floats need not be rounded on their way to it. That goes
  /// without saying for kContracts, kRowWise, kPerItem, and for a pointwise operator that is not kDiscontinuous.
  kSmooth = 1 << 10,
  /// Each result depends on the elements that broadcast to it alone. An operator with a `pointwise` rule need not say
  /// so.
  kElementwise = 1 << 11,
  /// It reduces the axes that its second input names, and has ReduceAttributes.
  kReduces = 1 << 12,
  /// A kDynamic operator whose results share memory with no input and no constant, and so may go to the caller as they
  /// are.
  kOwnsResults = 1 << 13,
  /// Each sample, along the first of two or more axes, depends on that sample of the first input alone. The other
  /// inputs are weights. That goes without saying for kPerItem, whose kernels can also be run on part of a batch.
  kPerSample = 1 << 14,
};

/// The attributes that an operator may have. A node with any other is refused.
struct AttributeList {
  constexpr AttributeList() = default;
  /// Names that are separated by spaces, for attributes that only the operator's own file reads.
  constexpr AttributeList(const char* names) : names(names) {}
  constexpr AttributeList(std::string_view names) : names(names) {}
  constexpr explicit AttributeList(void (*read)(AttributeReader&)) : read(read) {}

  std::string_view names{};
  void (*read)(AttributeReader&) = nullptr;
};

/// The attributes that a struct reads. They are checked when a node is resolved.
template <class Typed>
constexpr AttributeList typed{
    +[](AttributeReader& reader) { Typed().read(reader); }};  // NOLINT(readability-identifier-naming)

/// What makes an operator elementwise on floats: it then has a fast kernel on every device, and fuses with others.
struct PointwiseRule {
  /// Adds the operator's terms to a program, and returns the last.
  int (*write)(const PointwiseWriter&) = nullptr;
  InputSet boolean_inputs{};
  /// Those that must be constants, or omitted.
  InputSet fixed_inputs{};
};

/// Everything that an operator means, at the newest opset. It has a shape rule and a kernel, or an expansion.
struct OpDef {
  std::string_view domain{};
  std::string_view name{};
  Arity inputs = 1;
  Arity outputs = 1;
  AttributeList attributes{};

  /// Says what the outputs will be, and checks the inputs: a kernel may rely on all that its rule has checked.
  /// Given actual shapes and the values of `shape_inputs`, it must give exact shapes, unless the operator is kDynamic.
  void (*shape_rule)(ShapeContext&) = nullptr;
  /// The reference kernel: plain, portable and right for every type.
  void (*kernel)(KernelContext&) = nullptr;
  /// The inputs whose elements decide the shapes of the outputs.
  InputSet shape_inputs{};
  /// The inputs whose elements are only moved to the outputs. Symbolic shapes are followed through these.
  InputSet moved_inputs{};
  unsigned traits = 0;
  PointwiseRule pointwise{};

  /// Turns attributes into something quicker to use, such as a tree or a compiled pattern. It runs once for a node.
  std::shared_ptr<const void> (*prepare)(const Attributes&) = nullptr;
  /// Writes the node in other operators, and returns an edge for each output. The types of the inputs are known.
  std::vector<Edge*> (*expand)(const GraphBuilder&, const Node&) = nullptr;
  /// Keeps `expand` to some forms of the operator. The others are left to its kernel.
  bool (*needs_expansion)(const Node&) = nullptr;

  bool has(OpTraits trait) const { return (traits & trait) != 0; }
  bool is_elementwise() const { return has(kElementwise) || pointwise.write != nullptr; }
  bool only_moves() const { return has(kMovesElements) || !moved_inputs.empty(); }
};

/// A `prepare` for a type that is constructed from the attributes, and then from `kArguments`.
template <class T, auto... kArguments>
std::shared_ptr<const void> prepare_as(const Attributes& attributes) {
  return std::make_shared<T>(attributes, kArguments...);
}

}  // namespace ferrule
