#include <limits>

#include "ops/fused/sdpa.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Edge* without_nan(TestModel& model, Edge* x) { return model.op("Where", {model.op("IsNaN", {x}), model.number(0), x}); }

TEST(CpuAttention, ScalesMasksAndBlocksOfKeys) {
  expect_agreement(80, "attention", [](TestModel& model) {
    const Shape heads = random_shape(model, model.between(0, 2), 3);
    const auto matrices = [&](Shape batch, int64_t rows, int64_t cols) {
      batch.push_back(rows);
      batch.push_back(cols);
      return batch;
    };
    const int64_t queries = model.one_in(6) ? model.between(96, 200) : model.between(1, 30);
    const int64_t keys = model.one_in(4) ? model.between(250, 600) : model.between(1, 70);
    const int64_t depth = model.between(1, 40);
    Edge* q = scrambled_input(model, matrices(heads, queries, depth));
    Edge* k = scrambled_input(model, matrices(narrowed(model, heads), depth, keys));
    Edge* const v = scrambled_input(model, matrices(narrowed(model, heads), keys, model.between(1, 40)));
    if (model.one_in(2)) q = model.op("Mul", {q, model.number(1.7)});
    if (model.one_in(2)) k = model.op("Div", {k, model.number(0.6)});

    const Shape shape = matrices(heads, queries, keys);
    Edge* scores = model.op("MatMul", {q, k});
    if (model.one_in(2)) scores = model.op("Div", {scores, model.number(1.3)});
    if (model.one_in(2)) scores = model.op("Add", {scores, scrambled_input(model, narrowed(model, shape))});
    if (model.one_in(3)) {
      scores = model.op(
          "Where", {model.input(model.random_bools(narrowed(model, shape))), scores, model.number(kMinusInfinity)});
    }
    Edge* const weights = model.op("Softmax", {scores});
    model.output(model.op("MatMul", {model.one_in(2) ? without_nan(model, weights) : weights, v}));
  });
}

TEST(CpuAttention, SkippingMaskedKeysChangesNothing) {
  expect_agreement(40, "attention", [](TestModel& model) {
    const int64_t queries = model.between(25, 150);
    const int64_t keys = queries + model.pick({0, 3, 200});
    const bool is_causal = !model.one_in(3);
    // Below 0, the first queries see no key at all.
    const int64_t first_seen = model.one_in(4) ? -2 : model.between(0, keys - queries);
    const float hidden = model.pick({std::numeric_limits<float>::lowest(), static_cast<float>(kMinusInfinity)});
    Tensor mask = Tensor::zeros(DataType::kFloat32, {is_causal ? queries : 1, keys});
    for (int64_t i = 0; i < mask.size(); ++i) {
      if (i % keys > first_seen + i / keys) mask.mutable_values<float>()[i] = hidden;
    }
    std::array operands{model.random({2, queries, 8}), model.random({2, 8, keys}), model.random({2, keys, 5})};
    // A NaN spreads even from behind a mask.
    if (model.one_in(3)) operands.at(model.between(0, 2)).mutable_values<float>().back() = NAN;
    Edge* const scores = model.op("MatMul", {model.input(operands[0]), model.input(operands[1])});
    Edge* const weights = model.op("Softmax", {model.op("Add", {scores, model.input(mask)})});
    model.output(model.op("MatMul", {weights, model.input(operands[2])}));
  });
}

// With many blocks of keys and of queries, and with each of the ways to hide keys.
void add_random_sdpa(TestModel& model, bool may_hold_nan) {
  const int64_t batch = model.between(1, 2);
  const int64_t shared_heads = model.between(1, 2);
  const int64_t heads = shared_heads * model.between(1, 3);
  const int64_t queries = model.one_in(4) ? 1 : model.one_in(2) ? model.between(2, 30) : model.between(96, 300);
  const int64_t keys = model.one_in(2) ? model.between(250, 600) : model.between(1, 70);
  const int64_t depth = model.between(1, 20);
  const auto per_entry = [&](int64_t lowest) {
    std::vector<int64_t> numbers(model.one_in(3) ? 1 : batch);
    for (int64_t& number : numbers) number = model.between(lowest, keys + 1);
    return model.input(Tensor::of({std::ssize(numbers)}, numbers));
  };
  const auto addend = [&] { return scrambled_input(model, narrowed(model, {batch, heads, queries, keys})); };
  std::array operands{model.random({batch, shared_heads, keys, depth}), model.random({batch, shared_heads, keys, 5})};
  if (may_hold_nan) operands.at(model.between(0, 1)).mutable_values<float>().back() = NAN;
  SdpaEdges inputs{scrambled_input(model, {batch, heads, queries, depth}), model.input(operands[0]),
                   model.input(operands[1])};
  if (model.one_in(3)) inputs.bias = addend();
  if (model.one_in(3)) {
    Edge* const allowed = model.input(model.random_bools(narrowed(model, {batch, 1, queries, keys})));
    inputs.mask = model.op("Where", {allowed, model.number(0), model.number(kMinusInfinity)});
  }
  if (model.one_in(4)) inputs.sinks = model.input({heads});
  SdpaAttributes attributes{.scale = model.pick({0.0F, 0.4F}), .softcap = model.pick({0.0F, 0.0F, 1.5F})};
  attributes.is_causal = !model.one_in(4);
  attributes.last_query_sees_all = model.one_in(4);
  // The decomposition reads even the keys that these cut off.
  if (!may_hold_nan && model.one_in(2)) inputs.key_counts = per_entry(0);
  if (!may_hold_nan && attributes.is_causal && model.one_in(2)) attributes.window = model.pick({0, 1, 7, 100, 300});
  if (model.one_in(2)) inputs.query_offsets = per_entry(inputs.key_counts ? -queries : 0);
  model.output(build_sdpa(model, inputs, attributes));
}

TEST(CpuAttention, TheNodeComputesWhatItsDecompositionDoes) {
  expect_agreement(150, "attention", [](TestModel& model) { add_random_sdpa(model, /*may_hold_nan=*/false); });
}

TEST(CpuAttention, ANaNSpreadsEvenFromBehindCausality) {
  expect_agreement(40, "attention", [](TestModel& model) {
    model.leave_out_gpus();
    add_random_sdpa(model, /*may_hold_nan=*/true);
  });
}

TEST(CpuAttention, TheReferenceKernelComputesWhatTheDecompositionDoes) {
  for (int seed = 0; seed < 40; ++seed) {
    TestModel model(seed);
    add_random_sdpa(model, /*may_hold_nan=*/seed % 4 == 0);
    EXPECT_TRUE(is_close(model.reference(Composites::kKeep)[0].tensor(), model.reference()[0].tensor())) << seed;
  }
}

TEST(CpuAttention, AFirstBlockThatIsAllMaskedDoesNotSpoilTheRest) {
  TestModel model;
  Tensor mask = Tensor::zeros(DataType::kFloat32, {700});
  std::ranges::fill(mask.mutable_values<float>().first(600), kMinusInfinity);
  Edge* const scores =
      model.op("Add", {model.op("MatMul", {model.input({5, 8}), model.input({8, 700})}), model.input(mask)});
  model.output(model.op("MatMul", {model.op("Softmax", {scores}), model.input({700, 8})}));
  EXPECT_TRUE(model.kernels().contains("attention"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(CpuAttention, AMaskThatBroadcastsTheScoresFallsBackOnTheParts) {
  TestModel model;
  Edge* const scores =
      model.op("Add", {model.op("MatMul", {model.input({1, 8}), model.input({8, 6})}), model.input({4, 6})});
  model.output(model.op("MatMul", {model.op("Softmax", {scores}), model.input({6, 3})}));
  EXPECT_TRUE(model.operators().contains("Attention"));
  EXPECT_FALSE(model.kernels().contains("attention"));
  EXPECT_TRUE(model.agrees_with_reference());
}

}  // namespace
}  // namespace ferrule
