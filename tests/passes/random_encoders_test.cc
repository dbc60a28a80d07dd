// Random encoders of padded batches. Their attention is one operator or spelled out, and some of their layers let
// padding reach the real tokens, which must then not be skipped.
#include <cmath>

#include "support/seeded_test.h"

namespace ferrule {
namespace {

class RandomEncoder {
 public:
  enum class Ending : uint8_t { kAllRows, kFirstRow, kMaskedSum };

  RandomEncoder(TestModel& model, Ending ending)
      : model_(model), mask_values_(random_mask(model.between(1, 3), model.between(1, 24))) {
    Edge* x = model.token_input("embeddings", model.random({mask_values_.dim(0), mask_values_.dim(1), kWidth}));
    mask_ = model.token_input("attention_mask", mask_values_);
    layers_ = static_cast<int>(model.between(1, 3));
    for (int i = 0; i < layers_; ++i) {
      const auto layer =
          model.one_in(8) ? &RandomEncoder::mix_tokens
                          : model.pick({&RandomEncoder::attend, &RandomEncoder::attend, &RandomEncoder::feed_forward});
      x = model.op("Add", {x, (this->*layer)(x)});
      if (model.one_in(2))
        x = model.op(model.pick({"LayerNormalization", "RMSNormalization"}), {x, model.weights({kWidth})});
    }
    if (ending == Ending::kFirstRow) x = model.op("Gather", {x, model.scalar(DataType::kInt64, 0)}, {{"axis", 1}});
    if (ending == Ending::kMaskedSum)
      x = model.op("ReduceSum", {model.op("Mul", {x, mask_as(DataType::kFloat32, {2})}), model.ints({1})},
                   {{"keepdims", 0}});
    model.output(x);
  }

  int layers() const { return layers_; }

  Tensor without_padding(const Tensor& rows) const {
    Tensor result = rows.clone();
    for (int64_t i = 0; i < result.size(); ++i) {
      if (mask_values_.values<int64_t>()[i / kWidth] == 0) result.mutable_values<float>()[i] = 0;
    }
    return result;
  }

 private:
  static constexpr int64_t kHeads = 4;
  static constexpr int64_t kHeadSize = 16;
  static constexpr int64_t kWidth = kHeads * kHeadSize;

  // Each sequence starts with a token, and may have holes.
  Tensor random_mask(int64_t batch, int64_t tokens) {
    Tensor mask = Tensor::zeros(DataType::kInt64, {batch, tokens});
    for (int64_t row = 0; row < batch; ++row) {
      const int64_t length = model_.between(1, tokens);
      for (int64_t i = 0; i < length; ++i)
        mask.mutable_values<int64_t>()[row * tokens + i] = i == 0 || !model_.one_in(6);
    }
    return mask;
  }

  Edge* mask_as(DataType type, const Shape& new_axes) {
    return model_.op("Unsqueeze", {model_.cast(mask_, type), model_.ints(new_axes)});
  }

  Edge* linear(Edge* x, int64_t inputs, int64_t outputs) {
    const float bound = 1 / std::sqrt(static_cast<float>(inputs));
    Edge* const y = model_.op("MatMul", {x, model_.constant(model_.random({inputs, outputs}, -bound, bound))});
    return model_.one_in(2) ? model_.op("Add", {y, model_.weights({outputs})}) : y;
  }

  Edge* feed_forward(Edge* x) {
    return linear(model_.op(model_.pick({"Gelu", "Relu"}), {linear(x, kWidth, 2 * kWidth)}), 2 * kWidth, kWidth);
  }

  Edge* mix_tokens(Edge* x) {
    Edge* const y = linear(x, kWidth, kWidth);
    if (model_.one_in(2)) return model_.op("Softmax", {y}, {{"axis", model_.between(0, 1)}});
    return model_.op("ReduceMean", {y, model_.ints({1})});
  }

  Edge* heads_of(Edge* x, int64_t heads, const Shape& order = {0, 2, 1, 3}) {
    Edge* const apart = model_.reshape(linear(x, kWidth, heads * kHeadSize), {0, 0, heads, kHeadSize});
    return model_.op("Transpose", {apart}, {{"perm", order}});
  }

  Edge* attention_operator(Edge* x) {
    const auto shared_heads = model_.pick<int64_t>({1, 2, kHeads});
    Edge* const mask = model_.one_in(8) ? nullptr : mask_as(DataType::kBool, {1, 2});
    return model_.op("Attention", {heads_of(x, kHeads), heads_of(x, shared_heads), heads_of(x, shared_heads), mask},
                     {{"is_causal", model_.one_in(3)}, {"softcap", model_.one_in(4) ? 2.0F : 0.0F}});
  }

  Edge* spelled_out_attention(Edge* x) {
    Edge* scores = model_.op("MatMul", {heads_of(x, kHeads), heads_of(x, kHeads, {0, 2, 3, 1})});
    scores = model_.op("Mul", {scores, model_.number(0.25)});
    // The last is too weak to hide a key, and the last axes would mask the queries.
    Edge* const hidden = model_.number(model_.one_in(8) ? -2 : std::numeric_limits<float>::lowest());
    const Shape axes = model_.one_in(10) ? Shape{1, 3} : Shape{1, 2};
    if (model_.one_in(2)) {
      scores = model_.op("Where", {mask_as(DataType::kBool, axes), scores, hidden});
    } else {
      Edge* const is_padding = model_.op("Sub", {model_.number(1), mask_as(DataType::kFloat32, axes)});
      scores = model_.op("Add", {scores, model_.op("Mul", {is_padding, hidden})});
    }
    return model_.op("MatMul", {model_.op("Softmax", {scores}), heads_of(x, kHeads)});
  }

  Edge* attend(Edge* x) {
    Edge* const heads = model_.one_in(2) ? attention_operator(x) : spelled_out_attention(x);
    return linear(model_.reshape(model_.op("Transpose", {heads}, {{"perm", Shape{0, 2, 1, 3}}}), {0, 0, kWidth}),
                  kWidth, kWidth);
  }

  TestModel& model_;
  Tensor mask_values_;
  Edge* mask_ = nullptr;
  int layers_ = 0;
};

using enum RandomEncoder::Ending;

TEST(RandomEncoders, AgreeWithTheReference) {
  expect_agreement(
      24, "attention", [](TestModel& model) { RandomEncoder(model, model.pick({kAllRows, kFirstRow, kMaskedSum})); },
      2);
}

TEST(RandomEncoders, KeepThePromiseOfEachMatmulPrecision) {
  for (int seed = 0; seed < 10; ++seed) {
    TestModel model(seed);
    const RandomEncoder encoder(model, model.pick({kAllRows, kFirstRow}));
    for (const MatmulPrecision precision : {MatmulPrecision::kHigh, MatmulPrecision::kMedium})
      ASSERT_TRUE(model.keeps_the_promise_of(precision, encoder.layers())) << "with seed " << seed;
  }
}

TEST(RandomEncoders, SkippingPaddingChangesNoRealToken) {
  constexpr int kSeeds = 120;
  int packed = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    TestModel model(seed);
    const RandomEncoder encoder(model, kAllRows);
    const auto count = [&](Severity, std::string_view text) {
      packed += text.find("PackRows") != std::string_view::npos;
    };
    const Session session(model.compile({.logger = {Severity::kVerbose, count}, .skip_padding = true}));
    ASSERT_TRUE(
        is_close(session.run(model.inputs())[0].tensor(), encoder.without_padding(model.reference()[0].tensor())))
        << "with seed " << seed;
  }
  EXPECT_GT(packed, kSeeds / 2);
  EXPECT_LT(packed, kSeeds);
}

}  // namespace
}  // namespace ferrule
