// Random graphs made of the patterns that rewrites look for. In each, a constant, an axis or an operand may be slightly
// off, and any value may have a second reader or be an output.
#include <cmath>
#include <numbers>

#include "core/convert.h"
#include "support/seeded_test.h"

namespace ferrule {
namespace {

// Every value is [2,4,4,4], so that a rewrite which mistakes an axis still gives a valid graph, with wrong values.
class RandomGraph {
 public:
  explicit RandomGraph(TestModel& model) : model_(model) {}

  void build() {
    values_ = {model_.input(model_.random(kShape, -2, 2), model_.one_in(3)), scrambled_input(model_, kShape)};
    for (int64_t count = model_.between(1, 4); count > 0; --count) values_.push_back(pattern(values_.back()));
    model_.output(values_.back());
  }

 private:
  inline static const Shape kShape{2, 4, 4, 4};

  bool misses() { return model_.one_in(9); }
  Edge* any_value() { return values_[model_.between(0, std::ssize(values_) - 1)]; }
  Edge* same(Edge* x) { return misses() ? any_value() : x; }
  Edge* about(double value) { return model_.number(misses() ? value * 1.01 + 0.01 : value); }
  int64_t last_axis() { return misses() ? model_.between(1, 2) : model_.pick({-1, 3}); }
  Edge* per_channel() { return model_.weights(misses() ? narrowed(model_, kShape) : Shape{4, 1, 1}); }

  Edge* op(std::string_view name, std::vector<Edge*> inputs, Attributes attributes = {}) {
    if ((name == "Add" || name == "Mul") && model_.one_in(2)) std::swap(inputs[0], inputs[1]);
    Edge* const result = model_.op(name, std::move(inputs), std::move(attributes));
    if (model_.one_in(25)) model_.output(model_.one_in(2) ? result : model_.cast(result, DataType::kFloat64));
    return result;
  }
  Edge* product(Edge* a, Edge* b, Edge* c) {
    if (model_.one_in(2)) std::swap(a, c);
    if (model_.one_in(2)) std::swap(b, c);
    return op("Mul", {op("Mul", {a, b}), c});
  }

  Edge* activation(Edge* x) {
    switch (model_.between(0, 4)) {
      case 0:
        return product(x, about(0.5),
                       op("Add", {op("Erf", {op("Div", {same(x), about(std::numbers::sqrt2)})}), about(1)}));
      case 1: {
        Edge* const cube =
            model_.one_in(2) ? op("Pow", {same(x), model_.number(misses() ? 2 : 3)}) : product(x, x, same(x));
        Edge* const inner = op("Mul", {about(0.7978845608), op("Add", {same(x), op("Mul", {cube, about(0.044715)})})});
        return product(x, about(0.5), op("Add", {op("Tanh", {inner}), about(1)}));
      }
      case 2: return op("Mul", {x, op("Sigmoid", {model_.one_in(2) ? same(x) : op("Mul", {same(x), about(1.702)})})});
      case 3: return op("Mul", {x, op("HardSigmoid", {same(x)}, {{"alpha", misses() ? 0.2F : 1.0F / 6}})});
      default: return product(x, about(1.0 / 6), op("Clip", {op("Add", {same(x), about(3)}), about(0), about(6)}));
    }
  }

  Edge* normalization(Edge* x) {
    const auto mean = [&](Edge* values) { return op("ReduceMean", {values, model_.ints({last_axis()})}); };
    Edge* const value = model_.one_in(3) ? x : op("Sub", {x, mean(same(x))});
    Edge* const square =
        model_.one_in(2) ? op("Pow", {same(value), model_.number(misses() ? 4 : 2)}) : op("Mul", {value, value});
    Edge* const root = op("Sqrt", {op("Add", {mean(square), about(0.1)})});
    Edge* y = model_.one_in(2) ? op("Div", {same(value), root}) : op("Mul", {same(value), op("Div", {about(1), root})});
    for (int i = 0; i < 2; ++i)
      y = op(model_.pick({"Mul", "Add"}), {y, model_.weights(misses() ? narrowed(model_, kShape) : Shape{4})});
    return y;
  }

  Edge* convolution(Edge* x) {
    const int64_t extra = model_.between(-1, 1);
    const std::string mode = misses() ? "edge" : "constant";
    x = op("Pad", {x, model_.ints({0, 0, extra, 0, 0, 0, 0, 1}), about(0)}, {{"mode", mode}});
    const auto groups = model_.pick<int64_t>({1, 2, 4});
    Edge* y = op("Conv", {x, model_.weights({4, 4 / groups, 3, 3}), model_.one_in(2) ? model_.weights({4}) : nullptr},
                 {{"group", groups}, {"pads", Shape{1 - extra, 1, 1, 0}}});
    for (int64_t count = model_.between(0, 3); count > 0; --count) {
      const auto vector = [&] { return model_.constant(model_.random({4}, 0.5F, 1.5F)); };
      y = model_.one_in(3)
              ? op("BatchNormalization", {y, vector(), vector(), vector(), vector()})
              : op(model_.pick({"Mul", "Add", "Sub"}), {y, model_.one_in(4) ? any_value() : per_channel()});
    }
    return op(model_.pick({"Relu", "Tanh", "Identity"}), {y});
  }

  Edge* attention(Edge* x) {
    const auto scaled = [&](Edge* y) {
      return model_.one_in(2) ? y : op(model_.pick({"Mul", "Div"}), {y, about(0.7)});
    };
    Edge* const keys =
        model_.one_in(6) ? model_.weights({4, 4}) : op("Transpose", {any_value()}, {{"perm", Shape{0, 1, 3, 2}}});
    Edge* scores = scaled(op("MatMul", {scaled(op("Tanh", {x})), scaled(keys)}));
    if (model_.one_in(2)) scores = op(model_.pick({"Add", "Sub"}), {scores, misses() ? scores : per_channel()});
    Edge* weights = op("Softmax", {scores}, {{"axis", last_axis()}});
    if (model_.one_in(3)) weights = op("Where", {op("IsNaN", {same(weights)}), about(0), same(weights)});
    return op("MatMul",
              misses() ? std::vector{any_value(), weights} : std::vector{weights, misses() ? weights : any_value()});
  }

  Edge* rearrangement(Edge* x) {
    switch (model_.between(0, 3)) {
      case 0: return op("Transpose", {x}, {{"perm", misses() ? Shape{0, 2, 1, 3} : Shape{0, 1, 2, 3}}});
      case 1: return model_.cast(model_.cast(x, misses() ? DataType::kBool : DataType::kFloat32), DataType::kFloat32);
      case 2:
        return op("Add",
                  {op("Softmax", {x}, {{"axis", last_axis()}}), op("Softmax", {same(x)}, {{"axis", last_axis()}})});
      default: {
        Edge* const rows = op("Softmax", {op("Flatten", {x}, {{"axis", last_axis()}})}, {{"axis", misses() ? 0 : 1}});
        return op("Reshape", {rows, op("Shape", {same(x)})}, {{"allowzero", 1}});
      }
    }
  }

  Edge* mix_channels(Edge* x, int64_t inputs, int64_t outputs) {
    const int64_t taps = misses() ? 3 : 1;
    return op("Conv", {x, model_.constant(model_.random({outputs, inputs, taps, taps}, -0.3F, 0.3F))},
              {{"pads", Shape(4, taps / 2)}});
  }

  Edge* separable(Edge* x) {
    const int64_t wide = model_.one_in(3) ? 4 : 24;
    if (wide > 4) x = op(model_.pick({"Relu", "Identity"}), {mix_channels(x, 4, wide)});
    x = op("Conv", {x, model_.weights({wide, 1, 3, 3})}, {{"group", wide}, {"pads", Shape{1, 1, 1, 1}}});
    x = mix_channels(op("Tanh", {x}), wide, 4);
    return model_.one_in(3) ? op("Add", {x, any_value()}) : x;
  }

  Edge* squeeze_and_excite(Edge* x) {
    Edge* const means = op("ReduceMean", {same(x), model_.ints(misses() ? Shape{1, 2} : Shape{2, 3})});
    return mix_channels(op("Mul", {x, op("Sigmoid", {means})}), 4, 4);
  }

  // The bytes are an input, and the steps round exactly, since a tie that fell the other way would be a whole level.
  Edge* lookup(Edge* x) {
    const auto zero = [&] { return model_.scalar(DataType::kUInt8, static_cast<double>(model_.between(100, 150))); };
    Edge* const bytes = model_.input(converted(model_.random(kShape, 0, 255), DataType::kUInt8));
    Edge* y = op("DequantizeLinear", {bytes, model_.number(1.0 / 32), zero()});
    y = op(model_.pick({"Relu", "Abs", "Neg"}), {y});
    y = op("Mul", {y, misses() ? model_.constant(Tensor::of<float>({4}, {1, 2, 3, 4})) : model_.number(0.75)});
    Edge* const levels = op("QuantizeLinear", {y, model_.number(1.0 / 16), zero()});
    return op("Add", {x, op("DequantizeLinear", {levels, model_.number(1.0 / 64), zero()})});
  }

  Edge* pattern(Edge* x) {
    const auto kind = model_.pick({&RandomGraph::activation, &RandomGraph::normalization, &RandomGraph::convolution,
                                   &RandomGraph::attention, &RandomGraph::rearrangement, &RandomGraph::separable,
                                   &RandomGraph::squeeze_and_excite, &RandomGraph::lookup});
    return (this->*kind)(x);
  }

  TestModel& model_;
  std::vector<Edge*> values_;
};

TEST(RandomGraphs, OptimizedUnoptimizedAndReferenceResultsAgree) {
  expect_agreement(1000, "", [](TestModel& model) { RandomGraph(model).build(); });
}

TEST(RandomGraphs, ReachEveryFusion) {
  std::map<std::string, int> seen;
  for (int seed = 0; seed < 500; ++seed) {
    TestModel model(seed);
    RandomGraph(model).build();
    for (const auto& [name, count] : model.operators()) seen[name] += count;
  }
  for (const char* name : {"Attention", "Gated", "Gelu", "HardSwish", "LayerNormalization", "Lookup", "Pointwise",
                           "GemmEpilogue", "RMSNormalization", "Separable", "Swish"}) {
    EXPECT_GE(seen[name], 3) << name;
  }
}

}  // namespace
}  // namespace ferrule
