#include "ops/fused/paged_attention.h"

#include "ops/fused/fused.h"
#include "ops/input_checks.h"

namespace ferrule {
namespace {

constexpr std::string_view kPagedAttention = "PagedAttention";

void paged_attention_rule(ShapeContext& context) {
  using enum PagedAttentionInputs::Position;
  const Dims& queries = context.shape(kQueries, 4);
  context.set_shape(0, {queries[0], queries[1], queries[2], context.shape(kValues, 4)[3]});
  require_shape(context, kKeys, {1, context.shape(kValues)[1], queries[2], queries[3]}, "the keys");
  require_shape(context, kValues, {1, Dim(), queries[2], Dim()}, "the values");
  require_broadcasts_to(context, kSinks, {queries[1]}, "the sinks");
}

}  // namespace

PagedAttentionAttributes paged_attention_attributes(const Attributes& attributes) {
  return {.cache_type = attributes.data_type("cache_type", DataType::kFloat32),
          .layer = attributes.integer("layer"),
          .window = attributes.integer("window"),
          .scale = attributes.real("scale"),
          .softcap = attributes.real("softcap")};
}

bool is_paged_attention(const Operation& operation) { return is_fused(operation, kPagedAttention); }

Edge* build_paged_attention(const GraphBuilder& build, const PagedAttentionInputs& inputs,
                            const PagedAttentionAttributes& attributes) {
  Operation operation{.op_type = std::string(kPagedAttention),
                      .attributes = {{"cache_type", static_cast<int64_t>(attributes.cache_type)},
                                     {"layer", attributes.layer},
                                     {"window", attributes.window},
                                     {"scale", attributes.scale},
                                     {"softcap", attributes.softcap}},
                      .domain = std::string(kFusedDomain)};
  return build.node(std::move(operation), {inputs.queries, inputs.keys, inputs.values, inputs.batch, inputs.sinks},
                    1)[0];
}

void add_paged_attention_op(Registry& registry) {
  registry.add(
      {.domain = kFusedDomain,
       .name = kPagedAttention,
       .inputs = {4, 5},
       .attributes = "cache_type layer scale softcap window",
       .shape_rule = paged_attention_rule,
       // Each device has its own layout of a page, so there can be no portable kernel.
       .kernel = [](KernelContext&) { fail(ErrorCode::kInternal, "a paged KV cache has no reference kernel"); }});
}

}  // namespace ferrule
