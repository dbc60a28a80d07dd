// Before opset 13, Softmax and its kin work on all axes from `axis` on. They are imported between a Flatten and a
// Reshape, which can go once it is known that only the last axis is meant.
#include "passes/queries.h"
#include "passes/rewrites.h"

namespace ferrule {

namespace {

Outcome to_plain_softmax(const GraphBuilder& build, const Match& match) {
  Edge* const x = match["x"];
  const Node& softmax = match.producer("softmax");
  const Node& flatten = match.producer("rows");
  const Node* const shape = made_by(match["shape"], "Shape");
  const bool restores_shape = (shape && shape->input(0) == x && shape->attributes.size() == 0) ||
                              (x->info.static_shape() && constant_ints(match["shape"]) == x->info.static_shape());
  if (!restores_shape || !match.root.attributes.as<ReshapeAttributes>().allows_zero) return nullptr;
  if (!is_last_axis(softmax, softmax.attributes.as<SoftmaxAttributes>().axis) ||
      !is_last_axis(flatten, flatten.attributes.as<FlattenAttributes>().axis))
    return "it works on more than the last axis";
  return build.op(softmax.op_type, {x}, {{"axis", -1}});
}

}  // namespace

void add_flattened_softmax_rules(Rules& rules) {
  using namespace pattern;
  const auto on_rows = [](std::string_view op_type) {
    return op(op_type, {op("Flatten", {"x"}).as("rows")}).as("softmax");
  };
  const Pattern softmax = either({on_rows("Softmax"), on_rows("LogSoftmax"), on_rows("Hardmax")});
  rules.push_back({"a plain softmax", op("Reshape", {softmax, "shape"}), to_plain_softmax});
}

}  // namespace ferrule
