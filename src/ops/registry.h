#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ops/op_def.h"

namespace ferrule {

/// The operators, by domain and name.
class Registry {
 public:
  static const Registry& instance();

  void add(const OpDef& def);
  const OpDef* find(std::string_view domain, std::string_view name) const;
  /// Ordered by domain and name.
  std::vector<const OpDef*> all() const;

 private:
  std::map<std::pair<std::string_view, std::string_view>, OpDef> defs_;
};

/// Gives a node its definition, checks the node against it, and prepares its attributes.
void resolve(Node& node);

/// The operators in a graph and its subgraphs that have no definition, as "domain.Name", with their node counts.
std::map<std::string, int> unsupported_operators(const Graph& graph);
/// Throws kUnsupported with a list of them all, if there are any.
void require_supported_operators(const Graph& graph);

}  // namespace ferrule
