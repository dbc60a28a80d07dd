#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace ferrule {

class KernelContext;
class ShapeContext;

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

enum OpTraits : uint8_t {
  /// The kernel computes in float and double. Narrower floats are converted on the way in and out.
  kWidens = 1,
  /// The kernel makes its own outputs, because their shapes depend on data or they are not plain tensors. Only such
  /// operators take sequences, maps and optionals.
  kDynamic = 2,
  /// Two runs on the same inputs may differ, so the node is never folded or merged with its twin.
  kRandom = 4,
  /// The kernel reads the types and shapes of its inputs, and never their elements.
  kReadsOnlyShapes = 8,
};

/// Everything that an operator means, at the newest opset. It has a shape rule and a kernel, or an expansion.
struct OpDef {
  std::string_view domain{};
  std::string_view name{};
  Arity inputs = 1;
  Arity outputs = 1;
  /// The names of the attributes, separated by spaces. A node with any other is refused.
  std::string_view attributes{};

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

  /// Turns attributes into something quicker to use, such as a tree or a compiled pattern. It runs once for a node.
  std::shared_ptr<const void> (*prepare)(const Attributes&) = nullptr;
  /// Writes the node in other operators, and returns an edge for each output. The types of the inputs are known.
  std::vector<Edge*> (*expand)(const GraphBuilder&, const Node&) = nullptr;

  bool has(OpTraits trait) const { return (traits & trait) != 0; }
};

/// A `prepare` for a type that is constructed from the attributes, and then from `kArguments`.
template <class T, auto... kArguments>
std::shared_ptr<const void> prepare_as(const Attributes& attributes) {
  return std::make_shared<T>(attributes, kArguments...);
}

}  // namespace ferrule
