#include "ops/fused/training_steps.h"

#include "ops/contrib/block_quantized.h"
#include "ops/fused/fused.h"
#include "ops/fused/sdpa.h"
#include "ops/kernel_tools.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

void attention_gradient_rule(ShapeContext& context) {
  for (size_t i = 0; i < 3; ++i) context.set_shape(i, context.shape(1 + i, 4));
}

void normalization_gradient_rule(ShapeContext& context) {
  const Dims& matrix = context.shape(0, 2);
  context.set_shape(0, matrix);
  context.set_shape(1, {kNormalizationParts, matrix[1]});
}

void recurrent_steps_rule(ShapeContext& context) {
  const Dim steps = context.shape(0, 3)[0];
  const Dims& state = context.shape(2, 2);
  context.set_shape(0, {steps, state[0], state[1]});
  context.set_shape(1, state);
  context.set_shape(2,
                    {steps, state[0], state[1] * context.attributes().as<RecurrentStepsAttributes>().saved_vectors()});
}

void recurrent_steps_gradient_rule(ShapeContext& context) {
  const auto settings = context.attributes().as<RecurrentStepsAttributes>();
  const Dims& states = context.shape(0, 3);
  const Dims gates{states[0], states[1], states[2] * settings.gates()};
  context.set_shape(0, gates);
  context.set_shape(1, context.shape(1));
  context.set_shape(2, settings.is_lstm ? context.shape(1) : gates);
}

void dequantize_blocks_rule(ShapeContext& context) {
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(context.attributes());
  context.set_type(0, DataType::kFloat32);
  context.set_shape(0, {matrix.cols, matrix.depth});
}

void dequantize_blocks_kernel(KernelContext& context) {
  using enum BlockQuantizedMatrix::Input;
  const BlockQuantizedMatrix matrix = BlockQuantizedMatrix::of(context.attributes());
  const BlockQuantizedMatrix::Arrays arrays{&context.input(kQuants), &context.input(kScales),
                                            context.optional_input(kZeros), context.optional_input(kBlockIndices)};
  const std::span weights = context.output().mutable_values<float>();
  for_each_item(context, matrix.cols, matrix.depth, [&](int64_t col, int) {
    matrix.dequantize_column(arrays, col, weights.subspan(col * matrix.depth, matrix.depth));
  });
}

void only_on_the_cpu(KernelContext& /*context*/) {
  fail(ErrorCode::kInternal, "a fused gradient has no reference kernel");
}

}  // namespace

void add_training_step_ops(Registry& registry) {
  const auto add = [&](std::string_view name, Arity inputs, int outputs, AttributeList attributes,
                       void (*rule)(ShapeContext&), void (*kernel)(KernelContext&) = only_on_the_cpu) {
    registry.add({.domain = kFusedDomain,
                  .name = name,
                  .inputs = inputs,
                  .outputs = {1, outputs},
                  .attributes = attributes,
                  .shape_rule = rule,
                  .kernel = kernel,
                  .traits = name == kUpdate ? unsigned{kRandom} : 0});
  };
  add(kAttentionGradient, {4, 8}, 3, SdpaAttributes::kNames, attention_gradient_rule);
  add(kNormalizationGradient, 3, 2, typed<NormalizationGradientAttributes>, normalization_gradient_rule);
  add(kRecurrentSteps, 4, 3, typed<RecurrentStepsAttributes>, recurrent_steps_rule);
  add(kRecurrentStepsGradient, 4, 3, typed<RecurrentStepsAttributes>, recurrent_steps_gradient_rule);
  add(kDequantizeBlocks, {3, 5}, 1, BlockQuantizedMatrix::kAttributeNames, dequantize_blocks_rule,
      dequantize_blocks_kernel);
  add(kUpdate, {3, 4}, 1, typed<UpdateAttributes>, [](ShapeContext& context) { context.set_shape(0, {}); });
  registry.add({.domain = kFusedDomain,
                .name = kStraightThrough,
                .inputs = 3,
                .expand = [](const GraphBuilder&, const Node& node) { return std::vector{node.input(1)}; }});
}

}  // namespace ferrule
