// Before opset 13, Softmax and its kin work on all axes from `axis` on. They are imported between a Flatten and a
// Reshape, which can go once it is known that only the last axis is meant.
#include "passes/patterns.h"
#include "passes/rewrites.h"

namespace ferrule {

Edge* simplify_flattened_softmax(const GraphBuilder& build, const Node& node) {
  const Node* const softmax = node.is("Reshape") ? node.input(0)->producer() : nullptr;
  if (!softmax || !(softmax->is("Softmax") || softmax->is("LogSoftmax") || softmax->is("Hardmax"))) return nullptr;
  const Node* const flatten = made_by(softmax->input(0), "Flatten");
  if (!flatten || !is_last_axis(*softmax, softmax->attributes.as<SoftmaxAttributes>().axis)) return nullptr;
  Edge* const x = flatten->input(0);
  const Node* const shape = made_by(node.input(1), "Shape");
  const bool restores_shape = (shape && shape->input(0) == x && shape->attributes.size() == 0) ||
                              (x->info.static_shape() && constant_ints(node.input(1)) == x->info.static_shape());
  if (!restores_shape || !node.attributes.as<ReshapeAttributes>().allows_zero) return nullptr;
  if (!is_last_axis(*flatten, flatten->attributes.as<FlattenAttributes>().axis)) return nullptr;
  return build.op(softmax->op_type, {x}, {{"axis", -1}});
}

}  // namespace ferrule
