#include "passes/rule.h"

#include <algorithm>

#include "core/check.h"

namespace ferrule {

// Tries each way in which a pattern fits, until what comes `then` accepts one.
class Matcher {
 public:
  using Then = FunctionRef<bool()>;

  explicit Matcher(const Node& root) : match(root) {}

  bool fits(const Pattern& pattern, Edge* edge, Then then) {
    if (edge == nullptr) return false;
    switch (pattern.kind) {
      case Pattern::Kind::kAny: return bind(pattern.name, edge, 0, then);
      case Pattern::Kind::kConstant: return edge->constant() && bind(pattern.name, edge, 0, then);
      case Pattern::Kind::kEither:
        return std::ranges::any_of(pattern.parts, [&](const Pattern& choice) { return fits(choice, edge, then); });
      case Pattern::Kind::kOperator: return fits_operator(pattern, edge, then);
      case Pattern::Kind::kProduct: return fits_product(pattern, edge, then);
      case Pattern::Kind::kOffset: break;
    }
    const auto sum = split_scalar(made_by(edge, "Add"));
    return sum && bind(pattern.name, edge, sum->second, [&] { return fits(pattern.parts[0], sum->first, then); });
  }

  Match match;

 private:
  bool bind(std::string_view name, Edge* edge, double number, Then then) {
    if (name.empty()) return then();
    if (const Edge* const earlier = match[name]) return earlier == edge && then();
    match.bindings_.push_back({name, edge, number});
    const bool is_accepted = then();
    match.bindings_.pop_back();
    return is_accepted;
  }

  bool all_fit(std::span<const Pattern> patterns, std::span<Edge* const> edges, Then then) {
    if (patterns.empty()) return then();
    return !edges.empty() &&
           fits(patterns[0], edges[0], [&] { return all_fit(patterns.subspan(1), edges.subspan(1), then); });
  }

  bool fit_in_either_order(std::span<const Pattern> patterns, std::span<Edge* const> edges, Then then) {
    return all_fit(patterns, edges, then) ||
           (edges.size() == 2 && edges[0] != edges[1] && all_fit(patterns, std::array{edges[1], edges[0]}, then));
  }

  bool fits_operator(const Pattern& pattern, Edge* edge, Then then) {
    const Node* const node = made_by(edge, pattern.op_type);
    return node && bind(pattern.name, edge, 0, [&] {
             return node->is("Add") || node->is("Mul") ? fit_in_either_order(pattern.parts, node->inputs(), then)
                                                       : all_fit(pattern.parts, node->inputs(), then);
           });
  }

  bool fits_product(const Pattern& pattern, Edge* edge, Then then) {
    const bool is_root = edge == match.root.output();
    if (is_root && !match.root.is("Mul") && !match.root.is("Div")) return false;
    const Monomial product = is_root ? monomial_of(match.root) : monomial_of(edge);
    return product.factors.size() == pattern.parts.size() && bind(pattern.name, edge, product.coefficient, [&] {
             return fit_in_either_order(pattern.parts, product.factors, then);
           });
  }
};

Edge* Match::operator[](std::string_view name) const {
  const auto* const found = std::ranges::find(bindings_, name, &Binding::name);
  return found == bindings_.end() ? nullptr : found->edge;
}

double Match::number(std::string_view name) const {
  const auto* const found = std::ranges::find(bindings_, name, &Binding::name);
  if (found == bindings_.end()) fail(ErrorCode::kInternal, "the pattern has no number '{}'", name);
  return found->number;
}

void NearMisses::add(const Node& node, std::string_view goal, std::string_view why_not) {
  if (is_wanted_) sentences.push_back(format_text("{} did not become {}: {}", describe(node), goal, why_not));
}

Edge* apply_rules(const Rules& rules, const GraphBuilder& build, const Node& node, NearMisses& misses) {
  Matcher matcher(node);
  for (const Rule& rule : rules) {
    Outcome outcome = nullptr;
    const auto is_applied = [&] {
      const Outcome latest = rule.apply(build, matcher.match);
      if (latest.replacement || !outcome.why_not) outcome = latest;
      return latest.replacement != nullptr;
    };
    if (matcher.fits(rule.pattern, node.output(), is_applied)) return outcome.replacement;
    if (outcome.why_not) misses.add(node, rule.goal, outcome.why_not);
  }
  return nullptr;
}

}  // namespace ferrule
