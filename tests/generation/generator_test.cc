#include "ferrule/generator.h"

#include <thread>

#include "onnx/writer.h"
#include "support/temporary_folder.h"
#include "support/test_model.h"

namespace ferrule {
namespace {

constexpr int64_t kVocabulary = 50;
constexpr int64_t kHeads = 2;
constexpr int64_t kDepth = 16;

// One layer of attention, under the names of an export.
Model small_decoder() {
  TestModel layer;
  Edge* const ids = layer.input(Tensor::of<int64_t>({1, 1}, {0}), /*is_dynamic=*/true);
  Edge* const keys = layer.input(layer.random({1, kHeads, 1, kDepth}), /*is_dynamic=*/true);
  Edge* const values = layer.input(layer.random({1, kHeads, 1, kDepth}), /*is_dynamic=*/true);
  Edge* const x = layer.op("Gather", {layer.weights({kVocabulary, kHeads * kDepth}), ids});
  const auto projected = [&] { return layer.op("MatMul", {x, layer.weights({kHeads * kDepth, kHeads * kDepth})}); };
  const std::vector<Edge*> attended =
      layer.node({"Attention", {{"q_num_heads", kHeads}, {"kv_num_heads", kHeads}, {"is_causal", 1}}},
                 {projected(), projected(), projected(), nullptr, keys, values}, 3);
  layer.output(layer.op("MatMul", {attended[0], layer.weights({kHeads * kDepth, kVocabulary})}));
  layer.output(attended[1]);
  layer.output(attended[2]);

  Model model = layer.model();
  const std::vector<Dimension> past{{}, {kHeads}, {}, {kDepth}};
  model.inputs[0].name = "input_ids";
  model.outputs[0].name = "logits";
  for (const auto& [position, part] : {std::pair{1, "key"}, std::pair{2, "value"}}) {
    model.inputs[position].name = format_text("past_key_values.0.{}", part);
    model.inputs[position].shape = past;
    model.outputs[position].name = format_text("present.0.{}", part);
  }
  return model;
}

TEST(Generator, ThreadsThatShareStepsAndDropStreamsGetTheirOwnTokens) {
  const TemporaryFolder folder;
  onnx::write_model(small_decoder(), folder.path() / "model.onnx");
  // Too small for all the texts at once.
  const Generator generator = Generator::load(folder.path(), {}, {.max_length = 200, .kv_cache_limit = 256 << 10});
  ASSERT_TRUE(generator.shares_steps());
  const GenerationOptions options{.max_new_tokens = 30};
  std::vector<std::vector<int64_t>> prompts;
  std::vector<std::vector<int64_t>> expected;
  for (int64_t i = 0; i < 6; ++i) {
    prompts.emplace_back(100 + i, i % 2).push_back(i);
    expected.push_back(generator.generate(prompts.back(), options));
  }
  EXPECT_EQ(generator.generate_batch(prompts, options), expected);
  std::vector<std::jthread> readers;
  readers.reserve(prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i) {
    readers.emplace_back([&, i] {
      for (int round = 0; round < 5; ++round) {
        EXPECT_EQ(generator.stream(prompts[i], options).next(), expected[i].front());
        EXPECT_EQ(generator.generate(prompts[i], options), expected[i]);
      }
    });
  }
  readers.clear();
  EXPECT_EQ(generator.kv_cache_usage().in_use, 0);
}

}  // namespace
}  // namespace ferrule
