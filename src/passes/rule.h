// A rewrite that is declared: a pattern of nodes, and a function that checks a match and builds what replaces it.
#pragma once

#include <string>
#include <vector>

#include "graph/builder.h"
#include "passes/queries.h"

namespace ferrule {

/// A tree of operators, whose root is the node that is to be replaced.
struct Pattern {
  enum class Kind : uint8_t { kAny, kConstant, kOperator, kEither, kProduct, kOffset };

  /// Any edge. A name that stands twice must be the same edge twice.
  Pattern(const char* name) : name(name) {}
  Pattern(Kind kind, std::string_view name, std::vector<Pattern> parts = {}, std::string_view op_type = {})
      : kind(kind), name(name), parts(std::move(parts)), op_type(op_type) {}

  /// Names the edge that a pattern of an operator matches.
  Pattern as(std::string_view edge_name) const { return {kind, edge_name, parts, op_type}; }

  Kind kind = Kind::kAny;
  std::string_view name;
  std::vector<Pattern> parts;
  std::string_view op_type;
};

namespace pattern {

inline Pattern constant(std::string_view name) { return {Pattern::Kind::kConstant, name}; }
/// A standard operator, with patterns for its first inputs. Those of an Add or a Mul may come in either order.
inline Pattern op(std::string_view op_type, std::vector<Pattern> inputs = {}) {
  return {Pattern::Kind::kOperator, {}, std::move(inputs), op_type};
}
inline Pattern either(std::vector<Pattern> choices) { return {Pattern::Kind::kEither, {}, std::move(choices)}; }
/// A number times some factors, however its Mul, Div and Pow nodes are arranged.
inline Pattern times(std::string_view number, std::vector<Pattern> factors) {
  return {Pattern::Kind::kProduct, number, std::move(factors)};
}
inline Pattern plus(std::string_view number, Pattern addend) {
  return {Pattern::Kind::kOffset, number, {std::move(addend)}};
}

}  // namespace pattern

/// What the names of a pattern stand for.
class Match {
 public:
  explicit Match(const Node& root) : root(root) {}

  /// Null if the name is in a choice that was not taken.
  Edge* operator[](std::string_view name) const;
  const Node& producer(std::string_view name) const { return *(*this)[name]->producer(); }
  double number(std::string_view name) const;

  const Node& root;

 private:
  friend class Matcher;

  struct Binding {
    std::string_view name;
    Edge* edge;
    double number;
  };

  SmallVector<Binding, 8> bindings_;
};

/// The edge that replaces the root's result, or the reason why there is none. No reason means that it was no near miss.
struct Outcome {
  Outcome(Edge* replacement) : replacement(replacement) {}
  Outcome(std::nullptr_t) {}
  Outcome(const char* why_not) : why_not(why_not) {}

  Edge* replacement = nullptr;
  const char* why_not = nullptr;
};

struct Rule {
  std::string_view goal;  ///< It completes "this node did not become".
  Pattern pattern;
  /// It must build nothing until it has checked everything.
  Outcome (*apply)(const GraphBuilder& build, const Match& match);
};

using Rules = std::vector<Rule>;

/// The nodes that had the form of a rewrite but failed one of its checks, in sentences for the verbose log.
class NearMisses {
 public:
  explicit NearMisses(bool is_wanted = false) : is_wanted_(is_wanted) {}

  void add(const Node& node, std::string_view goal, std::string_view why_not);

  std::vector<std::string> sentences;

 private:
  bool is_wanted_;
};

/// Returns what is to replace a node's first output, from the first rule that takes it, or else null.
Edge* apply_rules(const Rules& rules, const GraphBuilder& build, const Node& node, NearMisses& misses);

}  // namespace ferrule
