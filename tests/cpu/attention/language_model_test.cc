#include "core/convert.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

TEST(LanguageModel, AttentionReadsSharedHeadsWithoutCopyingThem) {
  for (uint32_t seed = 0; seed < 30; ++seed) {
    TestModel model(seed);
    const int64_t batch = model.between(1, 2);
    const int64_t heads = model.between(1, 3);
    const auto queries = model.pick<int64_t>({1, 2, 30});
    const int64_t keys = model.between(1, 300);
    const int64_t size = model.between(1, 70);
    const auto repeated = [&] {
      Edge* const x = model.op("Unsqueeze", {model.input({batch, heads, keys, size}), model.ints({2})});
      return model.op("Reshape", {model.op("Expand", {x, model.ints({1, 1, 3, 1, 1})}),
                                  model.ints({batch, 3 * heads, keys, size})});
    };
    Edge* const scores = model.op("MatMul", {model.input({batch, 3 * heads, queries, size}),
                                             model.op("Transpose", {repeated()}, {{"perm", Shape{0, 1, 3, 2}}})});
    Edge* const masked = model.op("Add", {model.op("Mul", {scores, model.number(0.2)}),
                                          model.input(narrowed(model, {batch, 3 * heads, queries, keys}))});
    model.output(model.op("MatMul", {model.op("Softmax", {masked}), repeated()}));
    ASSERT_TRUE(model.agrees_with_reference()) << "with seed " << seed;
    std::map<std::string, int> kernels = model.kernels();
    EXPECT_EQ(kernels["attention"], 1);
    EXPECT_LE(kernels["copy"], 1);  // Of the output.
    EXPECT_EQ(kernels["reference"], 0);
  }
}

TEST(LanguageModel, TheStandardAttentionIsFusedWhateverItsLengths) {
  TestModel model;
  const auto dynamic = [&](const Shape& shape) { return model.input(model.random(shape), /*is_dynamic=*/true); };
  model.output(
      model.node({.op_type = "Attention", .attributes = {{"is_causal", 1}, {"q_num_heads", 4}, {"kv_num_heads", 2}}},
                 {dynamic({1, 3, 32}), dynamic({1, 3, 16}), dynamic({1, 3, 16}), dynamic({3, 8}), dynamic({1, 2, 5, 8}),
                  dynamic({1, 2, 5, 8})},
                 1)[0]);
  EXPECT_TRUE(model.agrees_with_reference());
  EXPECT_TRUE(model.kernels().contains("attention"));
}

TEST(LanguageModel, RotaryEmbedding) {
  expect_agreement(30, "rotate", [](TestModel& model) {
    const int64_t pairs = model.between(1, 40);
    const int64_t size = 2 * pairs + model.pick<int64_t>({0, 6});
    const bool has_positions = model.one_in(2);
    const Shape table = has_positions ? Shape{20, pairs} : Shape{2, 5, pairs};
    Edge* const positions =
        has_positions ? model.input(converted(model.random({2, 5}, 0, 20), DataType::kInt64)) : nullptr;
    Edge* const x = scrambled_input(model, model.one_in(2) ? Shape{2, 3, 5, size} : Shape{2, 5, 3 * size});
    model.output(model.op("RotaryEmbedding", {x, model.weights(table), model.weights(table), positions},
                          {{"num_heads", 3}, {"rotary_embedding_dim", 2 * pairs}}));
  });
}

TEST(LanguageModel, TensorScatter) {
  expect_agreement(20, "scatter", [](TestModel& model) {
    Edge* const starts = model.input(converted(model.random({2}, 0, 8), DataType::kInt64));
    model.output(model.op("TensorScatter", {scrambled_input(model, {2, 3, 10, 4}),
                                            scrambled_input(model, {2, 3, model.between(1, 3), 4}), starts}));
  });
}

TEST(LanguageModel, ACacheThatIsBoundToItsOwnUpdateIsStillReadAsItWas) {
  for (const bool is_read_again : {false, true}) {
    TestModel model;
    Edge* const cache = model.input({1, 2, 6, 4});
    model.output(
        model.op("TensorScatter", {cache, model.input({1, 2, 1, 4}), model.input(Tensor::of<int64_t>({1}, {3}))}));
    if (is_read_again) model.output(model.op("Neg", {cache}));
    const std::vector<Value> expected = model.reference();
    ExecutionContext context = model.compile().create_context();
    for (const auto& [name, value] : model.inputs()) context.set_input(name, value);
    context.bind_output("y0", model.inputs()[0].second.tensor());
    context.run();
    EXPECT_TRUE(is_close(model.inputs()[0].second.tensor(), expected[0].tensor(), 0));
    EXPECT_TRUE(is_close(context.output(is_read_again ? "y1" : "y0").tensor(), expected.back().tensor(), 0));
  }
}

}  // namespace
}  // namespace ferrule
