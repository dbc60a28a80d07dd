#include "ops/missing_weight.h"

#include "ops/fused/fused.h"
#include "ops/kernel_context.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

// Dynamic, so that no memory is set aside for it, and random, so that it is not folded.
constexpr OpDef kMissingWeight{
    .shape_rule = [](ShapeContext& context) { context.output() = context.attributes().value_info("type"); },
    .kernel =
        [](KernelContext& context) {
          fail(ErrorCode::kInvalidArgument,
               "the weight '{}' was left out when the model was loaded; ask only for outputs that do not need it",
               context.attributes().text("name"));
        },
    .traits = kDynamic | kRandom};

}  // namespace

Edge* add_missing_weight(Graph& graph, const std::string& name, const Constant& weight) {
  Edge* const edge = graph.add_edge(name);
  graph.add_node({.op_type = "MissingWeight",
                  .attributes = {{"name", name}, {"type", ValueInfo::of(weight.type(), weight.shape())}},
                  .domain = std::string(kFusedDomain),
                  .name = name,
                  .def = &kMissingWeight},
                 {}, {edge});
  return edge;
}

}  // namespace ferrule
