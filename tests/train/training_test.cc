#include <gmock/gmock.h>

#include "ferrule/train.h"
#include "support/outcomes.h"
#include "support/temporary_folder.h"
#include "support/test_device.h"

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

std::vector<float> floats(const Tensor& tensor) { return elements_of<float>(tensor.detach().to(Device())); }

struct EveryLayer : nn::Module {
  EveryLayer() {
    images.add<nn::Conv2d>(1, 2, 2).add<nn::BatchNorm2d>(2).add(tanh).add<nn::MaxPool2d>(2);
    images.add<nn::ConvTranspose2d>(2, 2, 2).add<nn::AvgPool2d>(1).add<nn::Flatten>().add<nn::Linear>(8, 4);
    sequences.add<nn::LSTM>(2, 2).add<nn::GRU>(2, 2).add<nn::MultiheadAttention>(2, 1).add<nn::Dropout>(0.0);
    sequences.add<nn::Flatten>().add<nn::LayerNorm>(6);
    register_module("images", images);
    register_module("words", words);
    register_module("sequences", sequences);
  }

  Tensor forward(const Tensor& x) override {
    return sequences(transpose(reshape(images(x), {3, 2, 2}) + words(Tensor::of<int64_t>({2}, {2, 0})), 0, 1));
  }

  nn::Sequential images;
  nn::Embedding words{3, 2};
  nn::Sequential sequences;
};

TEST(Training, GradientsOfGradients) {
  const Tensor x = Tensor::of<float>({3}, {1, 2, 3}).set_requires_grad();
  sum(grad({sum(x * x * x)}, {x}, {.create_graph = true})[0]).backward();
  EXPECT_THAT(floats(x.grad()), ElementsAre(6, 12, 18));
}

TEST(Training, EveryLayerPassesTheCheck) {
  manual_seed(0);
  EveryLayer model;
  model.to(DataType::kFloat64);
  const Tensor x = randn({3, 1, 3, 3}, {DataType::kFloat64});
  EXPECT_NO_THROW(gradcheck([&](const Tensors&) { return Tensors{model(x)}; }, model.parameters()));
  EXPECT_EQ(model.named_parameters().back().first, "sequences.5.bias");
  EXPECT_EQ(model.state_dict().size(), model.parameters().size() + 3);
}

TEST(Training, TheMembersOfTensorKeepTheHistory) {
  const Tensor x = Tensor::of<float>({2, 2}, {1, 2, 3, 4}).set_requires_grad();
  const Tensor moved = transpose(x).contiguous().reshaped({4}).clone().to(test_device());
  sum(moved * Tensor::of<float>({4}, {1, 2, 3, 4}).to(test_device())).backward();
  EXPECT_TRUE(x.grad().device().is_cpu());
  EXPECT_THAT(floats(x.grad()), ElementsAre(1, 3, 2, 4));
  EXPECT_TRUE(is_refused("move one with to()", [&] { add(moved, x.reshaped({4})); }));
}

TEST(Training, AGradientIsOnTheDeviceOfItsTensor) {
  const Tensor factor = full({}, 2, {.requires_grad = true});
  const Tensor x = full({2}, 3, {.device = test_device(), .requires_grad = true});
  x.register_hook([](const Tensor& gradient) { return gradient.to(Device()); });
  sum(x * factor).backward();
  EXPECT_TRUE(factor.grad().device().is_cpu());
  EXPECT_EQ(x.grad().device(), test_device());
  optim::SGD({factor, x}, {.lr = 1}).step();
  EXPECT_EQ(factor.item(), -4);
  EXPECT_THAT(floats(x), ElementsAre(1, 1));
}

TEST(Training, WeightsThatAreReplacedByPlainTensorsStayApart) {
  nn::Linear layer(2, 1);
  layer.weight = full({1, 2}, 3);
  layer.bias = full({1}, 4);
  EXPECT_EQ(layer.parameters().size(), 2);
  layer.to(DataType::kFloat64);
  EXPECT_EQ(layer(ones({1, 2}, {DataType::kFloat64})).item(), 10);

  layer.weight = full({1, 2}, 3);
  layer.bias = {};
  layer.freeze("*", /*frozen=*/false);
  EXPECT_TRUE(layer.weight.requires_grad());
  EXPECT_EQ(layer.state_dict().size(), 1);
}

TEST(Training, AModuleCannotHoldItself) {
  struct Holder : nn::Flatten {
    using Module::register_module;
  };
  Holder outer;
  Holder inner;
  outer.register_module("inner", inner);
  EXPECT_TRUE(is_refused("a part of itself", [&] { inner.register_module("outer", outer); }));
}

TEST(Training, AStateOfTheWrongKindChangesNothing) {
  const NamedTensors targets{{"a", zeros({1})}, {"b", zeros({1}, {DataType::kInt64})}};
  const NamedTensors sources{{"a", ones({1})}, {"b", Tensor::of({1}, std::vector<std::string>{"many"})}};
  EXPECT_TRUE(is_refused("is given for it", [&] { load_state_dict(targets, sources); }));
  EXPECT_EQ(targets[0].second.item(), 0);
}

TEST(Training, AnotherDeviceTrainsAlikeAndItsCheckpointLoadsOnTheCpu) {
  const TemporaryFolder folder;
  const auto train_on = [&](Device device) {
    manual_seed(0);
    EveryLayer model;
    model.to(device);
    optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.5});
    const Tensor x = randn({3, 1, 3, 3}, {.device = device});
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      nn::cross_entropy(model(x), Tensor::of<int64_t>({2}, {4, 1})).backward();
      optim::clip_grad_norm(model.parameters(), 1);
      optimizer.step();
    }
    EXPECT_EQ(model.words.weight.grad().device(), device);
    save_checkpoint(folder.path() / "saved", {model.state_dict(), optimizer.state_dict()});
    EveryLayer loaded;
    load_checkpoint(folder.path() / "saved", {loaded.state_dict()});
    Tensors all = loaded.parameters();
    for (Tensor& each : all) each = flatten(each);
    return floats(concat(all));
  };
  EXPECT_THAT(train_on(test_device()), Pointwise(FloatNear(1e-4F), train_on(Device())));
}

TEST(Training, JsonRemembersTheDeviceAndLoadsOnAnother) {
  const TemporaryFolder folder;
  const Tensor x = full({2}, 3, {.device = test_device(), .requires_grad = true});
  sum(x * x).backward();
  save_json(x, folder.path() / "x");
  EXPECT_EQ(load_json(folder.path() / "x").grad().device(), test_device());
  const Tensor loaded = load_json(folder.path() / "x", Device());
  EXPECT_TRUE(loaded.device().is_cpu() && loaded.requires_grad());
  EXPECT_THAT(floats(loaded.grad()), ElementsAre(6, 6));
}

TEST(Training, AnExportedModuleIsImportedAndFrozenByName) {
  const TemporaryFolder folder;
  nn::Sequential model;
  model.add<nn::Linear>(3, 4).add(relu).add<nn::Linear>(4, 2);
  const Tensor x = randn({5, 3});
  export_onnx(model, slice(x, 0, 0, 1), folder.path() / "model.onnx");
  const auto imported = nn::Module::from_onnx(folder.path() / "model.onnx", {"0.*"});
  const Tensor y = (*imported)(x);
  EXPECT_THAT(floats(y), Pointwise(FloatNear(1e-6F), floats(model(x))));
  sum(y).backward();
  for (const auto& [name, parameter] : imported->named_parameters())
    EXPECT_EQ(parameter.grad().type() != DataType::kUndefined, name.starts_with("2.")) << name;
}

TEST(Training, ExportLeavesEachModuleInItsMode) {
  const TemporaryFolder folder;
  nn::Sequential outer;
  outer.add<nn::Linear>(3, 2).add<nn::Dropout>(0.5);
  outer.modules().back()->eval();
  export_onnx(outer, ones({1, 3}), folder.path() / "model.onnx");
  std::vector<bool> modes;
  for (const nn::Module* part : outer.modules()) modes.push_back(part->is_training());
  EXPECT_THAT(modes, ElementsAre(true, true, false));
}

TEST(Training, AnIntegerOperandKeepsAllItsDigits) {
  constexpr int64_t kOdd = (int64_t{1} << 60) + 1;
  EXPECT_THAT(elements_of<int64_t>(Tensor::of<int64_t>({1}, {2}) + kOdd), ElementsAre(kOdd + 2));
}

TEST(Training, ShowPrintsTheLabelTheShapeAndTheValues) {
  testing::internal::CaptureStdout();
  ones({2}).show("x");
  ones({2, 3}).show_shape("y");
  EXPECT_THAT(testing::internal::GetCapturedStdout(),
              testing::MatchesRegex("x: tensor \\w+ float.2. .1, 1.\ny: tensor \\w+ float.2,3.\n"));
}

}  // namespace
}  // namespace ferrule
