// Recognizes Softmax and LogSoftmax where a model has their five or six steps.
#include "core/data_type.h"
#include "passes/rewrites.h"

namespace ferrule {
namespace {

Outcome to_softmax(const GraphBuilder& build, const Match& match) {
  const Node& peak = match.producer("peak");
  const Node& sum = match.producer("sum");
  const std::optional<Shape> axes = constant_ints(peak.input(1));
  if (!is_float(match["x"]->info.type)) return nullptr;
  if (!axes || axes->size() != 1 || axes != constant_ints(sum.input(1)))
    return "it does not reduce one axis, the same both times";
  if (!peak.attributes.as<ReduceAttributes>().keeps_axes || !sum.attributes.as<ReduceAttributes>().keeps_axes)
    return "it does not keep the axis that it reduces";
  return build.op(match.root.is("Div") ? "Softmax" : "LogSoftmax", {match["x"]}, {{"axis", axes->front()}});
}

}  // namespace

void add_spelled_out_softmax_rules(Rules& rules) {
  using namespace pattern;
  const Pattern shifted = op("Sub", {"x", op("ReduceMax", {"x"}).as("peak")});
  const Pattern sum = op("ReduceSum", {op("Exp", {shifted})}).as("sum");
  rules.push_back({"a Softmax", op("Div", {op("Exp", {shifted}), sum}), to_softmax});
  rules.push_back({"a LogSoftmax", op("Sub", {shifted, op("Log", {sum})}), to_softmax});
}

}  // namespace ferrule
