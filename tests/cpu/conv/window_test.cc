// Convolution and pooling.
#include "ops/window.h"

#include <cmath>

#include "core/strided.h"
#include "ops/transposed_window.h"
#include "passes/optimize.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

struct RandomWindow {
  Shape image;
  Shape kernel;
  Attributes attributes;
};

RandomWindow random_window(TestModel& model, int64_t channels, int64_t most_taps) {
  const auto rank = model.pick<int64_t>({1, 2, 2, 2, 3});
  RandomWindow window{{model.between(1, 2), channels}, {}, {}};
  Shape strides;
  Shape dilations;
  Shape pads(2 * rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    window.kernel.push_back(model.between(1, axis + 1 == rank ? most_taps : 3));
    strides.push_back(model.pick({1, 1, 2, 2, 3}));
    dilations.push_back(model.one_in(5) ? 2 : 1);
    pads[axis] = model.between(0, window.kernel.back() - 1);
    pads[rank + axis] = model.between(0, window.kernel.back() - 1);
    window.image.push_back((window.kernel.back() - 1) * dilations.back() + model.between(1, axis + 1 == rank ? 24 : 7));
  }
  window.attributes = {{"kernel_shape", window.kernel}, {"strides", strides}, {"dilations", dilations}};
  window.attributes.set(model.one_in(5) ? Attribute("auto_pad", std::string(model.pick({"SAME_UPPER", "SAME_LOWER"})))
                                        : Attribute("pads", pads));
  return window;
}

void add_conv(TestModel& model, RandomWindow window, int64_t groups, int64_t outputs, bool may_vary_weights = true) {
  Shape filters{outputs, window.image[1] / groups};
  filters.append(window.kernel.begin(), window.kernel.end());
  window.attributes.set({"group", groups});
  // Sums of about 1, as in a trained network, so that an epilogue which clamps them does not magnify their rounding.
  const float limit = 2 / std::sqrt(static_cast<float>(size_between(filters, 1, filters.size())));
  const Tensor weights = model.random(filters, -limit, limit);
  std::vector<Edge*> inputs{scrambled_input(model, window.image),
                            may_vary_weights && model.one_in(5) ? model.input(weights) : model.constant(weights)};
  if (model.one_in(2)) inputs.push_back(model.weights({outputs}));
  const Dims shape = window_output_shape(window.attributes, to_dims(window.image), outputs, to_dims(window.kernel));
  model.output(with_random_epilogue(model, model.op("Conv", inputs, window.attributes), to_shape(shape).value()));
}

TEST(CpuConv, GroupsOfAnySize) {
  expect_agreement(
      100, "conv",
      [](TestModel& model) {
        const auto groups = model.pick<int64_t>({1, 1, 2, 3});
        const RandomWindow window = random_window(model, groups * model.pick({1, 3, 4, 13, 35}), 5);
        add_conv(model, window, groups, groups * model.between(1, 36));
      },
      2);
}

TEST(CpuConv, FewOutputsRunOnPlanes) {
  expect_agreement(
      100, "planar conv",
      [](TestModel& model) {
        const auto groups = model.pick<int64_t>({1, 1, 2, 5});
        RandomWindow window = random_window(model, groups * model.between(1, 4), 5);
        window.image.back() += model.pick({30, 70, 300});
        add_conv(model, window, groups, groups * model.between(1, 5));
      },
      3);
}

TEST(CpuConv, PlanesLargerThanATile) {
  for (const Shape& image : {Shape{1, 2, 5000}, Shape{1, 3, 37, 600}}) {
    TestModel model;
    const size_t rank = image.size() - 2;
    add_conv(model, {image, Shape(rank, 5), {{"pads", Shape(2 * rank, 3)}, {"dilations", Shape(rank, 2)}}}, 1, 2);
    EXPECT_TRUE(model.agrees_with_reference());
    EXPECT_TRUE(model.kernels().contains("planar conv"));
  }
}

TEST(CpuConv, OneByOneIsAPlainProduct) {
  expect_agreement(20, "gemm", [](TestModel& model) {
    add_conv(model, {{2, model.between(1, 300), model.between(1, 9), 7}, {1, 1}, {}}, 1, model.between(1, 70));
  });
}

TEST(CpuConv, TapsDeeperThanABlock) {
  expect_agreement(3, "conv", [](TestModel& model) {
    add_conv(model, {{1, model.between(257, 600), 9}, {3}, {{"pads", Shape{1, 1}}}}, 1, 19);
  });
}

TEST(CpuConv, Depthwise) {
  expect_agreement(
      100, "depthwise",
      [](TestModel& model) {
        const auto channels = model.pick<int64_t>({2, 7, 16, 27, 72});
        add_conv(model, random_window(model, channels, 7), channels, channels);
      },
      2);
}

TEST(CpuConv, DepthwiseBetweenOneByOnes) {
  expect_agreement(
      16, "separable",
      [](TestModel& model) {
        const int64_t channels = model.between(120, 170);
        const int64_t taps = model.pick({3, 3, 5});
        const int64_t size = model.one_in(5) ? 9 : model.between(58, 66);
        const auto one_by_one = [&](Edge* x, int64_t inputs, int64_t outputs) {
          return model.op("Conv", {x, model.constant(model.random({outputs, inputs, 1, 1}, -0.2F, 0.2F)),
                                   model.weights({outputs})});
        };
        const bool expands = !model.one_in(3);
        Edge* const image = model.input({model.between(1, 2), expands ? 5 : channels, size, size + 3});
        Edge* x = expands ? model.op(model.pick({"Relu", "Swish"}), {one_by_one(image, 5, channels)}) : image;
        const bool keeps_size = model.one_in(2);
        x = model.op("Conv", {x, model.weights({channels, 1, taps, taps})},
                     {{"group", channels},
                      {"pads", Shape(4, keeps_size ? taps / 2 : model.between(0, 2))},
                      {"strides", Shape{keeps_size ? 1 : model.between(1, 4), 1}},
                      {"dilations", Shape{keeps_size ? 1 : model.between(1, 2), 1}}});
        x = model.op(model.pick({"Relu", "Tanh"}), {x});
        if (!expands || !model.one_in(3)) {
          x = one_by_one(x, channels, 5);
          if (expands && keeps_size) x = model.op("Add", {x, image});
        }
        model.output(x);
      },
      4);
}

TEST(CpuConv, PartsOfAConcatAreMadeInTheirPlaces) {
  TestModel model;
  Edge* const x = model.op("Conv", {model.input({2, 3, 9, 9}), model.weights({20, 3, 1, 1})});
  const Attributes window{{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 1)}};
  Edge* const wide = model.op("Relu", {model.op("Conv", {x, model.weights({7, 20, 3, 3})}, window)});
  Edge* const parts = model.op("Concat", {wide, x, model.op("MaxPool", {x}, window)}, {{"axis", 1}});
  model.output(model.op("GlobalMaxPool", {parts}));
  EXPECT_EQ(model.kernels()["copy"], 1);  // That of the input.
  model.output(model.op("Concat", {parts, wide, wide}, {{"axis", -3}}));
  model.output(x);
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST(CpuConv, ADenseBlockCopiesNothing) {
  for (const bool is_nested : {false, true}) {
    TestModel model;
    const auto layer = [&](Edge* x, int64_t inputs) {
      return model.op("Conv", {model.op("Relu", {x}), model.weights({16, inputs, 1, 1})});
    };
    std::vector<Edge*> parts{
        layer(model.op("Transpose", {model.input({1, 5, 5, 16})}, {{"perm", Shape{0, 3, 1, 2}}}), 16)};
    Edge* joined = parts[0];
    for (int64_t count = 1; count < 4; ++count) {
      parts.push_back(layer(joined, 16 * count));
      joined = model.op("Concat", is_nested ? std::vector{joined, parts.back()} : parts, {{"axis", 1}});
    }
    model.output(model.op("Transpose", {layer(joined, 64)}, {{"perm", Shape{0, 2, 3, 1}}}));
    EXPECT_TRUE(model.agrees_with_reference());
    EXPECT_FALSE(model.kernels().contains("copy"));
  }
}

TEST(CpuConv, Winograd) {
  expect_agreement(
      24, "winograd",
      [](TestModel& model) {
        const bool is_wide = model.one_in(3);
        const int64_t largest = is_wide ? 13 : 34;
        const Shape image{model.between(1, 2), 16 * model.between(2, is_wide ? 7 : 3), model.between(5, largest),
                          model.between(5, largest)};
        const Shape pads{model.between(0, 1), model.between(0, 2), model.between(0, 1), model.between(0, 1)};
        add_conv(model, {image, {3, 3}, {{"pads", pads}}}, 1, 16 * model.between(2, is_wide ? 12 : 3), false);
      },
      2);
}

TEST(CpuConv, WinogradOnDilatedAndDeepWindows) {
  expect_agreement(
      16, "winograd",
      [](TestModel& model) {
        const int64_t dilation = model.between(1, 3);
        RandomWindow window{
            {model.between(1, 2), model.between(32, 50), model.between(14, 25), model.between(14, 25)},
            {3, 3},
            {{"pads", Shape(4, dilation)}, {"dilations", Shape{model.pick({int64_t{1}, dilation}), dilation}}}};
        if (model.one_in(2)) {
          window.image = {1, window.image[1], model.between(3, 4), window.image[2], window.image[3]};
          window.kernel = {model.between(1, 3), 3, 3};
          window.attributes = {{"pads", Shape{model.between(0, 1), 1, 2, 1, 1, 0}},
                               {"strides", Shape{model.between(1, 2), 1, 1}}};
        }
        add_conv(model, window, 1, model.between(32, 70), false);
      },
      2);
}

TEST(CpuConv, WinogradAlongOneAxis) {
  expect_agreement(
      40, "winograd",
      [](TestModel& model) {
        const auto rank = model.pick<size_t>({1, 1, 2, 3});
        const auto axis = static_cast<size_t>(model.between(0, static_cast<int64_t>(rank) - 1));
        RandomWindow window{{model.between(1, 2), model.between(60, 70)}, Shape(rank, 1), {}};
        Shape strides(rank, 1);
        Shape dilations(rank, 1);
        Shape pads(2 * rank);
        for (size_t i = 0; i < rank; ++i) {
          window.image.push_back(i == axis ? model.between(100, 130) : model.between(2, 3));
          window.kernel[i] = i == axis ? model.pick({3, 4, 5, 7, 9, 11}) : model.between(1, 2);
          pads[i] = model.between(0, window.kernel[i] / 2);
          pads[rank + i] = model.between(0, window.kernel[i] / 2);
          strides[i] = i != axis || window.kernel[i] > 5 ? model.between(1, 2) : 1;
          dilations[i] = i == axis && strides[i] == 1 ? model.pick({1, 1, 2, 3}) : 1;
        }
        window.attributes = {{"pads", pads}, {"strides", strides}, {"dilations", dilations}};
        add_conv(model, window, 1, model.between(60, 70), false);
      },
      2);
}

TEST(CpuConv, TapsThatLieInThePaddingForWholeTiles) {
  expect_agreement(10, "conv", [](TestModel& model) {
    const int64_t dilation = model.between(9, 20);
    const RandomWindow window{
        {1, 13, 14, 14}, {3, 3}, {{"pads", Shape(4, dilation)}, {"dilations", Shape(2, dilation)}}};
    add_conv(model, window, 1, model.between(9, 40));
  });
}

TEST(CpuConv, WinogradNeedsTheHighestLevel) {
  TestModel model;
  model.output(model.op("Conv", {model.input({1, 64, 30, 30}), model.weights({64, 64, 3, 3})}));
  EXPECT_TRUE(model.kernels(Optimization::kAll).contains("winograd"));
  EXPECT_FALSE(model.kernels(Optimization::kExtended).contains("winograd"));
}

TEST(CpuConv, AnEmptyImageGivesTheBiasOverItsPadding) {
  for (const int64_t groups : {1, 4}) {
    TestModel model;
    model.output(model.op("Conv", {model.input({1, 4, 0, 3}), model.weights({4, 4 / groups, 3, 3}), model.weights({4})},
                          {{"pads", Shape{2, 1, 2, 1}}, {"group", groups}}));
    EXPECT_TRUE(model.agrees_with_reference());
  }
}

TEST(CpuConv, Transposed) {
  expect_agreement(80, "overlap and add", [](TestModel& model) {
    const bool is_depthwise = model.one_in(4);
    const int64_t groups = is_depthwise ? model.between(2, 40) : model.pick({1, 1, 2, 3});
    RandomWindow window = random_window(model, groups * (is_depthwise ? 1 : model.between(1, 20)), 4);
    window.attributes.set({"group", groups});
    Shape filters{window.image[1], is_depthwise ? 1 : model.between(1, 20)};
    filters.append(window.kernel.begin(), window.kernel.end());
    Shape shape{window.image[0], groups * filters[1]};
    for (const WindowAxis& axis : make_transposed_window(window.attributes, window.image, window.kernel)) {
      shape.push_back(axis.input);
    }
    Edge* const y = model.op("ConvTranspose",
                             {scrambled_input(model, window.image), model.weights(filters), model.weights({shape[1]})},
                             window.attributes);
    model.output(with_random_epilogue(model, y, shape));
  });
}

TEST(CpuConv, AfterAGateOnItsChannels) {
  expect_agreement(40, "gemm", [](TestModel& model) {
    const Shape image{model.pick({1, 1, 2}), model.between(2, 40), model.between(2, 16), model.between(2, 16)};
    const Shape shape{image[0], model.between(1, 40), image[2], image[3]};
    std::vector<Edge*> factors{scrambled_input(model, image),
                               model.input({model.pick<int64_t>({1, image[0]}), model.one_in(8) ? 1 : image[1], 1, 1})};
    if (model.one_in(2)) std::swap(factors[0], factors[1]);
    Edge* const y = model.op("Conv", {model.op("Mul", factors), model.weights({shape[1], image[1], 1, 1})});
    model.output(with_random_epilogue(model, y, shape));
    EXPECT_TRUE(model.operators().contains("Gated"));
  });
}

void add_pool(TestModel& model, RandomWindow window) {
  const bool is_max = model.one_in(2);
  if (window.attributes.has("pads")) window.attributes.set({"ceil_mode", model.one_in(2)});
  if (!is_max) window.attributes.set({"count_include_pad", model.one_in(2)});
  model.output(model.op(is_max ? "MaxPool" : "AveragePool", {scrambled_input(model, window.image)}, window.attributes));
}

TEST(CpuPool, MaxAndAverage) {
  expect_agreement(
      100, "pool", [](TestModel& model) { add_pool(model, random_window(model, model.pick({1, 5, 16, 67}), 4)); }, 2);
}

TEST(CpuPool, FewChannelsRunOnPlanes) {
  expect_agreement(
      100, "planar pool",
      [](TestModel& model) {
        RandomWindow window = random_window(model, model.between(1, 3), 6);
        window.image.back() += model.pick({30, 70, 600});
        add_pool(model, window);
      },
      2);
}

TEST(CpuResize, GoesAfterAOneByOneConvolution) {
  for (uint32_t seed = 0; seed < 24; ++seed) {
    TestModel model(seed);
    const auto enlarged = [&](int64_t size) {
      Edge* const x = model.input({2, 64, size, size});
      const float scale = 12.0F / static_cast<float>(size);
      const std::vector<Edge*> inputs =
          model.one_in(2)
              ? std::vector<Edge*>{x, nullptr, nullptr, model.ints({2, 64, 12, 12})}
              : std::vector<Edge*>{x, nullptr, model.constant(Tensor::of<float>({4}, {1, 1, scale, scale}))};
      return model.op("Resize", inputs, {{"mode", std::string(model.pick({"nearest", "linear", "cubic"}))}});
    };
    std::vector<Edge*> parts{enlarged(6)};
    if (model.one_in(2)) parts.insert(parts.begin(), model.input({2, 64, 12, 12}));
    if (model.one_in(2)) parts.push_back(enlarged(model.pick({1, 3})));
    Edge* const weights = model.constant(model.random({10, 64 * std::ssize(parts), 1, 1}, -0.2F, 0.2F));
    model.output(model.op(
        "Conv", {model.op("Concat", parts, {{"axis", 1}}), weights, model.one_in(2) ? model.weights({10}) : nullptr}));
    ASSERT_TRUE(model.agrees_with_reference()) << seed;
    Graph graph = model.model().graph;
    simplify(graph, Optimization::kExtended);
    for (const Node& node : graph.nodes()) EXPECT_TRUE(!node.is("Resize") || node.output()->info.dim(1) == 10) << seed;
  }
}

TEST(CpuResize, EveryMode) {
  expect_agreement(
      80, "resize",
      [](TestModel& model) {
        const Shape image{model.between(1, 2), model.pick({1, 3, 19}), model.between(2, 12), model.between(2, 12)};
        const auto scale = [&] { return model.pick({1.0F, 2.0F, 2.0F, 3.0F, 0.5F, 1.7F}); };
        const std::string mode = model.pick({"nearest", "linear", "cubic"});
        const std::string coordinates = model.pick({"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"});
        model.output(model.op(
            "Resize",
            {scrambled_input(model, image), nullptr, model.constant(Tensor::of<float>({4}, {1, 1, scale(), scale()}))},
            {{"mode", mode},
             {"coordinate_transformation_mode", coordinates},
             {"antialias", mode != "nearest" && model.one_in(4)}}));
      },
      2);
}

}  // namespace
}  // namespace ferrule
