#include "onnx/upgrade.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "core/data_type.h"
#include "onnx/experimental_operators.h"
#include "onnx/schema.h"
#include "onnx/upgrade_step.h"

namespace ferrule::onnx {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

Tensor vector_of(std::span<const float> values) { return Tensor::of({std::ssize(values)}, values); }

Edge* ones(const GraphBuilder& build, Edge* count) {
  return build.op("ConstantOfShape", {count}, {{"value", Tensor::of<int64_t>({1}, {1})}});
}

// Gives the second input trailing axes of size 1, so that its first axis meets `axis` of the first input.
void align_second_input(const Upgrade& old, int64_t axis) {
  const GraphBuilder& build = old.build;
  Edge* shape = build.op("Shape", {old.input(1)});
  Edge* from_axis = build.op("Shape", {old.input(0)}, {{"start", axis}});
  Edge* beyond = build.op("Slice", {from_axis, build.op("Shape", {shape}), build.ints({kEnd})});
  Edge* padded = build.op("Concat", {shape, ones(build, build.op("Shape", {beyond}))}, {{"axis", 0}});
  old.set_input(1, build.op("Reshape", {old.input(1), padded}));
}

void explicit_broadcast(Upgrade& old) {
  if (old.take_integer("broadcast", 0) != 0 && old.attributes().has("axis")) {
    align_second_input(old, old.attributes().integer("axis"));
  }
  old.attributes().erase("axis");
}

void slope_per_channel(Upgrade& old) {
  const ConstantPtr& slope = old.input(1)->constant();
  if (!slope || element_count(slope->shape()) > 1) align_second_input(old, 1);
}

void axes_to_input(Upgrade& old) {
  if (old.attributes().integers("axes").empty()) old.attributes().erase("axes");
  old.move_to_input("axes", 1);
}

// The node worked on its input as a matrix, whose rows were the axes before `axis`.
void softmax_over_rows(Upgrade& old) {
  const int64_t axis = old.attributes().integer("axis", 1);
  if (axis == -1) return;
  Edge* rows = old.build.op("Flatten", {old.input(0)}, {{"axis", axis}});
  old.results = {old.build.reshape_like(old.build.op(old.node.op_type, {rows}, {{"axis", -1}}), old.input(0))};
}

void cast_type_by_name(Upgrade& old) {
  std::string name(old.attributes().text("to"));
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (int64_t code = 1; code <= static_cast<int64_t>(DataType::kComplex128); ++code) {
    if (to_string(data_type_from_code(code)) == name) return old.attributes().set({"to", code});
  }
  fail(ErrorCode::kInvalidModel, "'{}' is not an element type", old.attributes().text("to"));
}

void clip_bounds_to_inputs(Upgrade& old) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const auto bound = [&](std::string_view name, float fallback) {
    return old.opset < 6 && !old.attributes().has(name) ? nullptr : old.like_input(old.take_real(name, fallback));
  };
  old.set_inputs({old.input(0), bound("min", -kLargest), bound("max", kLargest)});
}

// Asking for the statistics was what made the node train. With `spatial` off, each position had statistics of its own.
void batch_normalization_by_outputs(Upgrade& old) {
  const GraphBuilder& build = old.build;
  old.attributes().erase("is_test");
  const ConstantPtr& scale = old.input(1)->constant();
  const bool is_spatial = old.take_integer("spatial", 1) != 0 || (scale && scale->shape().size() == 1);
  const std::vector<Edge*>& outputs = old.node.outputs();
  const bool trains = !outputs.empty() && std::any_of(outputs.begin() + 1, outputs.end(), std::identity());
  if (is_spatial && !trains) return;

  std::vector<Edge*> inputs{old.input(0), old.input(1), old.input(2), old.input(3), old.input(4)};
  if (!is_spatial) {
    inputs[0] = build.op("Flatten", {inputs[0]});
    for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = build.op("Reshape", {inputs[i], build.ints({-1})});
  }
  Operation operation = static_cast<const Operation&>(old.node);
  operation.attributes.set({"training_mode", trains});
  std::vector<Edge*> results = build.node(operation, inputs, trains ? 3 : 1);
  if (outputs.size() > 3 && trains) {
    // Without momentum, the running statistics are those of the batch.
    operation.attributes.set({"momentum", Attribute::Content(0.0F)});
    const std::vector<Edge*> batch = build.node(operation, inputs, 3);
    results.insert(results.end(), batch.begin() + 1, batch.end());
  }
  for (size_t i = 0; i < results.size() && !is_spatial; ++i) {
    results[i] = build.reshape_like(results[i], old.input(i == 0 ? 0 : 1));
  }
  old.results = results;
}

void dropout_for_inference(Upgrade& old) {
  old.attributes().erase("is_test");
  old.attributes().erase("ratio");
  if (old.opset >= 10 || old.node.output(1) == nullptr) return;
  const std::vector<Edge*> outputs = old.build.node(old.node, {old.input(0)}, 2);
  old.results = {outputs[0], old.build.op("CastLike", {outputs[1], old.input(0)})};
}

void scale_and_bias_per_group(Upgrade& old) {
  const GraphBuilder& build = old.build;
  const int64_t groups = old.attributes().integer("num_groups");
  require(groups > 0, "attribute 'num_groups' is {}, but must be positive", groups);
  Edge* channels = build.op("Shape", {old.input(0)}, {{"start", 1}, {"end", 2}});
  Edge* group_size = build.op("Div", {channels, build.ints({groups})});
  for (const size_t index : {1, 2}) {
    Edge* column = build.op("Reshape", {old.input(index), build.ints({groups, 1})});
    old.set_input(index, build.op("Reshape", {build.op("Expand", {column, group_size}), build.ints({-1})}));
  }
}

void grid_sample_mode_names(Upgrade& old) {
  const std::string_view mode = old.attributes().text("mode", "");
  if (mode == "bilinear" || mode == "bicubic") old.attributes().set({"mode", std::string(mode.substr(2))});
}

void whole_norm_order(Upgrade& old) {
  const float order = old.take_real("p", 2);
  constexpr float kLargestOrder = 1 << 24;
  if (order != std::trunc(order) || std::abs(order) > kLargestOrder) {
    fail(ErrorCode::kUnsupported, "attribute 'p' is {}, but only whole numbers are supported", order);
  }
  old.attributes().set({"p", static_cast<int64_t>(order)});
}

void pad_amounts_to_inputs(Upgrade& old) {
  old.move_to_input(old.opset < 2 ? "paddings" : "pads", 1);
  if (const float value = old.take_real("value", 0); value != 0) old.set_input(2, old.like_input(value));
}

void recurrent_outputs(Upgrade& old) {
  old.attributes().erase("output_sequence");
  // The first definition of GRU has this spelling as its default.
  if (old.attributes().text("direction", "") == "foward") old.attributes().erase("direction");
}

void selu_constants(Upgrade& old) {
  old.set_default({"alpha", Attribute::Content(1.6732F)});
  old.set_default({"gamma", Attribute::Content(1.0507F)});
}

void slice_bounds_to_inputs(Upgrade& old) {
  old.move_to_input("starts", 1);
  old.move_to_input("ends", 2);
  old.move_to_input("axes", 3);
}

void split_sizes_to_input(Upgrade& old) {
  if (old.opset < 2 && old.node.input(1)) old.set_input(1, old.build.cast(old.input(1), DataType::kInt64));
  if (old.attributes().integers("split").empty()) old.attributes().erase("split");
  old.move_to_input("split", 1);
}

void split_evenly(Upgrade& old) {
  if (old.node.input(1) == nullptr) old.set_default({"num_outputs", old.node.outputs().size()});
}

void tile_one_axis(Upgrade& old) {
  const GraphBuilder& build = old.build;
  const auto as_vector = [&](Edge* scalar) {
    return build.op("Reshape", {build.cast(scalar, DataType::kInt64), build.ints({1})});
  };
  Edge* once = ones(build, build.op("Shape", {build.op("Shape", {old.input(0)})}));
  old.set_inputs({old.input(0), build.op("ScatterElements", {once, as_vector(old.input(2)), as_vector(old.input(1))})});
}

void top_k_count_to_input(Upgrade& old) {
  old.set_input(1, old.build.ints({old.taken("k", old.attributes().integer("k"))}));
}

// The first Resize took the nearest element from below when it enlarged an axis, and from above when it shrank one.
void resize_by_scales(Upgrade& old) {
  Edge* scales = old.input(1);
  const std::string mode(old.attributes().text("mode", "nearest"));
  const auto resize = [&](Edge* input, Edge* factors, const char* rounding) {
    return old.build.op("Resize", {input, nullptr, factors},
                        {{"mode", mode == "bilinear" ? "linear" : mode},
                         {"coordinate_transformation_mode", "asymmetric"},
                         {"nearest_mode", rounding}});
  };
  const auto all_scales = [&](auto predicate) {
    return scales->value() && std::ranges::all_of(scales->value()->values<float>(), predicate);
  };
  if (mode != "nearest" || old.node.is("Upsample") || all_scales([](float scale) { return scale >= 1; })) {
    old.results = {resize(old.input(0), scales, "floor")};
  } else if (all_scales([](float scale) { return scale <= 1; })) {
    old.results = {resize(old.input(0), scales, "ceil")};
  } else {
    Edge* one = old.build.scalar(DataType::kFloat32, 1);
    Edge* shrunk = resize(old.input(0), old.build.op("Min", {scales, one}), "ceil");
    old.results = {resize(shrunk, old.build.op("Max", {scales, one}), "floor")};
  }
}

void upsample(Upgrade& old) {
  const Attributes& attributes = old.attributes();
  if (attributes.has("height_scale")) {
    const std::array scales{1.0F, 1.0F, attributes.real("height_scale"), attributes.real("width_scale")};
    old.set_input(1, old.build.constant(vector_of(scales)));
  } else if (attributes.has("scales")) {
    old.set_input(1, old.build.constant(vector_of(attributes.reals("scales"))));
  }
  resize_by_scales(old);
}

// Inputs could not be omitted, and were given as empty tensors.
void resize_without_placeholders(Upgrade& old) {
  if (old.attributes().text("coordinate_transformation_mode", "") != "tf_crop_and_resize") old.set_input(1, nullptr);
  const Edge* sizes = old.node.input(3);
  if (sizes == nullptr) return;
  old.set_input(sizes->value() && sizes->value()->size() == 0 ? 3 : 2, nullptr);
}

// These coordinates lie half an element beyond those of half_pixel, which another rounding makes up for.
void resize_for_nearest_neighbours(Upgrade& old) {
  Attributes& attributes = old.attributes();
  if (attributes.text("coordinate_transformation_mode", "") != "tf_half_pixel_for_nn") return;
  const std::string_view rounding = attributes.text("nearest_mode", "round_prefer_floor");
  if (attributes.text("mode", "nearest") != "nearest" || (rounding != "floor" && rounding != "round_prefer_floor")) {
    fail(ErrorCode::kUnsupported,
         "tf_half_pixel_for_nn needs the mode 'nearest', with 'floor' or 'round_prefer_floor'");
  }
  attributes.set({"nearest_mode", rounding == "floor" ? "round_prefer_ceil" : "ceil"});
  attributes.set({"coordinate_transformation_mode", "half_pixel"});
}

// Every input and output had a batch axis in front. A scan along that axis now holds the scan itself.
void scan_each_batch_item(Upgrade& old) {
  const size_t captures = old.node.num_captures;
  std::vector<Edge*> inputs = old.node.inputs();
  const size_t own_inputs = inputs.size() - captures;
  const int64_t scanned = old.attributes().integer("num_scan_inputs");
  require(scanned > 0 && std::cmp_less(scanned, own_inputs), "attribute 'num_scan_inputs' is out of range");
  const size_t states = own_inputs - 1 - scanned;
  const bool has_lengths = inputs[0] != nullptr;
  if (!has_lengths) inputs.erase(inputs.begin());

  auto body = std::make_shared<Graph>();
  const GraphBuilder build(*body, old.node.name);
  for (size_t i = 0; i < inputs.size(); ++i) body->add_input({}, {});
  std::vector<Edge*> item(body->inputs().begin() + (has_lengths ? 1 : 0), body->inputs().end());
  Edge* padding = nullptr;
  if (has_lengths) {
    Edge* zero = build.ints({0});
    Edge* length = build.op("Unsqueeze", {body->inputs()[0], zero});
    Edge* missing = build.op("Sub", {build.op("Shape", {item[states]}, {{"end", 1}}), length});
    padding = build.op("Concat", {zero, missing}, {{"axis", 0}});
    for (size_t i = states; i < states + scanned; ++i) item[i] = build.op("Slice", {item[i], zero, length});
  }

  Operation scan = static_cast<const Operation&>(old.node);
  if (scan.attributes.has("directions")) {
    scan.attributes.set({"scan_input_directions", Shape(scan.attributes.integers("directions"))});
    scan.attributes.erase("directions");
  }
  const std::vector<Edge*> outputs = build.node(scan, item, old.node.outputs().size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_short = padding != nullptr && i >= states;
    body->add_output(is_short ? build.op("Pad", {outputs[i], padding, nullptr, build.ints({0})}) : outputs[i]);
  }
  old.node.attributes = {{"body", body}, {"num_scan_inputs", inputs.size() - captures}};
  old.set_inputs(std::move(inputs));
}

// One list of classes served both directions.
void label_encoder_by_position(Upgrade& old) {
  const Attributes& attributes = old.attributes();
  const std::span<const std::string> names = attributes.texts("classes_strings");
  std::vector<std::string> classes(names.begin(), names.end());
  std::vector<int64_t> positions(classes.size());
  std::iota(positions.begin(), positions.end(), 0);
  const DataType type = old.input(0)->info.type;
  const bool from_strings = type == DataType::kUndefined
                                ? attributes.has("default_int64") || !attributes.has("default_string")
                                : type == DataType::kString;
  old.attributes().erase("classes_strings");
  old.attributes().erase(from_strings ? "default_string" : "default_int64");
  old.attributes().set({from_strings ? "keys_strings" : "values_strings", std::move(classes)});
  old.attributes().set({from_strings ? "values_int64s" : "keys_int64s", std::move(positions)});
}

void hamming_coefficients(Upgrade& old) {
  if (old.opset < kOpsetOfRoundedHamming) return;
  old.set_default({"alpha", Attribute::Content(0.54F)});
  old.set_default({"beta", Attribute::Content(0.46F)});
}

/// Brings operators from before version `changed_in` to that version.
struct Step {
  int64_t changed_in;
  std::vector<std::string_view> operators;
  void (*apply)(Upgrade&);
  std::string_view domain{};
};

// In the order of the versions. An operator that was withdrawn from the standard is rewritten at any version.
const std::vector<Step>& steps() {
  static const auto& all = *new std::vector<Step>{
      {2, {"GlobalLpPool", "LpPool"}, whole_norm_order},
      {2, {"LabelEncoder"}, label_encoder_by_position, kMlDomain},
      {4, {"Concat"}, [](Upgrade& old) { old.set_default({"axis", 1}); }},
      {5, {"Reshape"}, [](Upgrade& old) { old.move_to_input("shape", 1); }},
      {6, {"Cast"}, cast_type_by_name},
      {6, {"Selu"}, selu_constants},
      {6, {"Tile"}, tile_one_axis},
      {7, {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"}, explicit_broadcast},
      {7, {"Gemm"}, [](Upgrade& old) { old.attributes().erase("broadcast"); }},
      {7, {"GRU", "LSTM", "RNN"}, recurrent_outputs},
      {7, {"PRelu"}, slope_per_channel},
      {9, {"MeanVarianceNormalization"}, normalization_by_flags},
      {9, {"Scan"}, scan_each_batch_item},
      {10, {"Slice"}, slice_bounds_to_inputs},
      {10, {"TopK"}, top_k_count_to_input},
      {11, {"Clip"}, clip_bounds_to_inputs},
      {11, {"Pad"}, pad_amounts_to_inputs},
      {11, {"Resize"}, resize_by_scales},
      {12, {"Dropout"}, dropout_for_inference},
      {13, {"Hardmax", "LogSoftmax", "Softmax"}, softmax_over_rows},
      {13, {"ReduceSum", "Squeeze"}, axes_to_input},
      {13, {"Unsqueeze"}, [](Upgrade& old) { old.move_to_input("axes", 1); }},
      {13, {"Resize"}, resize_without_placeholders},
      {13, {"Split"}, split_sizes_to_input},
      {14, {"BatchNormalization"}, batch_normalization_by_outputs},
      {16,
       {"RoiAlign"},
       [](Upgrade& old) { old.set_default({"coordinate_transformation_mode", "output_half_pixel"}); }},
      {18,
       {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd",
        "ReduceSumSquare"},
       axes_to_input},
      {18, {"Split"}, split_evenly},
      {20,
       {"DFT"},
       [](Upgrade& old) { old.set_input(2, old.build.constant(Tensor::scalar(old.take_integer("axis", 1)))); }},
      {20, {"GridSample"}, grid_sample_mode_names},
      {21, {"GroupNormalization"}, scale_and_bias_per_group},
      {kEnd, {"Resize"}, resize_for_nearest_neighbours},
      {kEnd, {"Upsample"}, upsample},
      {kEnd, {"Scatter"}, [](Upgrade& old) { old.node.op_type = "ScatterElements"; }},
      {kEnd, {"DynamicSlice"}, [](Upgrade& old) { old.node.op_type = "Slice"; }},
      {kEnd, {"Affine"}, affine},
      {kEnd, {"Crop"}, crop},
      {kEnd, {"ImageScaler"}, image_scaler},
      {kEnd, {"MemcpyFromHost", "MemcpyToHost"}, [](Upgrade& old) { old.node.op_type = "Identity"; }},
      {kEnd, {"ParametricSoftplus"}, parametric_softplus},
      {kEnd, {"Scale"}, scale},
      {kEnd, {"ScaledTanh"}, scaled_tanh},
      {kEnd, {"HammingWindow"}, hamming_coefficients},
  };
  return all;
}

std::span<const Step* const> steps_for(std::string_view op_type) {
  static const auto& by_operator = []() -> auto& {
    auto& index = *new std::unordered_map<std::string_view, std::vector<const Step*>>;
    for (const Step& step : steps()) {
      for (const std::string_view name : step.operators) index[name].push_back(&step);
    }
    return index;
  }();
  const auto found = by_operator.find(op_type);
  return found == by_operator.end() ? std::span<const Step* const>() : found->second;
}

}  // namespace

std::vector<Edge*> upgrade(Graph& graph, Node& node, int64_t opset) {
  if (node.domain.empty() && opset < 6) node.attributes.erase("consumed_inputs");
  for (const Step* step : steps_for(node.op_type)) {
    if (opset >= step->changed_in || node.domain != step->domain) continue;
    require(node.num_captures == 0 || node.is("Scan"), "this operator takes no subgraph");
    Upgrade old{node, opset, GraphBuilder(graph, node)};
    step->apply(old);
    if (old.results) {
      graph.remove_node(node);
      return *old.results;
    }
  }
  return node.outputs();
}

}  // namespace ferrule::onnx
