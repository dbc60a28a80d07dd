#include "onnx/reader.h"

#include <numeric>

#include "core/convert.h"
#include "graph/builder.h"
#include "onnx/message_writer.h"
#include "onnx/schema.h"
#include "onnx/tensor_reader.h"
#include "onnx/writer.h"
#include "support/damage.h"
#include "support/outcomes.h"
#include "support/temporary_folder.h"

// The Python tests read files that the onnx package has written.
namespace ferrule::onnx {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using testing::ElementsAre;

Model read_bytes(std::string_view bytes) { return read_model(std::as_bytes(std::span(bytes))); }

Tensor counting(int64_t count) {
  Tensor tensor = Tensor::empty(DataType::kInt32, {count});
  std::iota(tensor.mutable_values<int32_t>().begin(), tensor.mutable_values<int32_t>().end(), 0);
  return tensor;
}

Model model_returning(const Tensor& weight) {
  Model model;
  model.graph.add_output(GraphBuilder(model.graph).constant(weight));
  model.outputs = {{.name = "weight", .type = weight.type()}};
  return model;
}

ConstantPtr weight_of(const Model& model) { return model.graph.nodes().front().input(0)->constant(); }

// It has something of each kind: subgraphs, captures, several attributes and types, and metadata.
Model varied_model() {
  Model model;
  model.inputs = {{.name = "x", .type = DataType::kFloat32, .shape = {{{2}, {.name = "n"}}}}};
  model.outputs = {{.name = "y", .kind = ValueKind::kSequence, .is_optional = true, .type = DataType::kFloat32}};
  model.metadata.custom["key"] = "value";
  Edge* x = model.graph.add_input("x", ValueInfo::of(model.inputs[0]));
  const auto branch = [](const Tensor& constant) {
    auto graph = std::make_shared<Graph>();
    const GraphBuilder build(*graph);
    graph->add_output(build.op("Pad", {graph->add_input("x", {}), build.constant(constant)},
                               {{"pads", Shape{0, 1}}, {"mode", "edge"}, {"extra", counting(2)}}));
    return graph;
  };
  const GraphBuilder build(model.graph);
  const Operation choice{.op_type = "If",
                         .attributes = {{"then_branch", branch(converted(counting(3), DataType::kInt4))},
                                        {"else_branch", branch(Tensor::scalar("text"sv))}},
                         .num_captures = 1};
  model.graph.add_output(build.op("Softmax", build.node(choice, {build.constant(Tensor::scalar(true)), x}, 1)));
  return model;
}

class OnnxFile : public testing::Test {
 protected:
  TemporaryFolder folder;
  fs::path path = folder.path() / "model.onnx";
};

TEST_F(OnnxFile, KeepsSubgraphsAndTheirCaptures) {
  write_model(varied_model(), path);
  const Model model = read_model(path);
  EXPECT_EQ(to_string(model.inputs.at(0)), "x: tensor(float) [2,n]");
  EXPECT_EQ(to_string(model.outputs.at(0)), "y: optional(seq(tensor(float)))");
  EXPECT_EQ(model.metadata.custom.at("key"), "value");
  const Node& choice = model.graph.nodes().front();
  EXPECT_EQ(choice.num_captures, 1U);
  EXPECT_EQ(choice.inputs().back(), model.graph.inputs()[0]);
  ASSERT_EQ(choice.subgraphs().size(), 2U);
  for (const Graph* branch : choice.subgraphs())
    EXPECT_THAT(branch->inputs(), ElementsAre(branch->nodes().front().input(0)));
}

TEST_F(OnnxFile, LargeWeightsStayInItUntilTheyAreLoaded) {
  const Tensor weight = counting(100'000);
  write_model(model_returning(weight), path);
  const ConstantPtr stored = weight_of(read_model(path));
  EXPECT_EQ(stored->resident(), nullptr);
  EXPECT_EQ(elements_of<int32_t>(stored->load()), elements_of<int32_t>(weight));
  fs::resize_file(path, 1000);
  EXPECT_TRUE(fails_with(ErrorCode::kFile, "became shorter", [&] { stored->load(); }));
}

TEST_F(OnnxFile, PackedWeightsCanBeReadFromAnyElement) {
  write_model(model_returning(converted(counting(100'001), DataType::kUInt4)), path);
  std::array<uint8_t, 3> piece{};
  weight_of(read_model(path))->open()(15, std::as_writable_bytes(std::span(piece)));
  EXPECT_THAT(piece, ElementsAre(15, 0, 1));
}

TEST_F(OnnxFile, WeightsGoBesideItWhenItWouldBeTooLarge) {
  const Tensor weight = counting(100'000);
  write_model(model_returning(weight), path, {.largest_file = 10'000});
  EXPECT_LT(fs::file_size(path), 10'000U);
  EXPECT_EQ(fs::file_size(folder.path() / "model.onnx.data"), weight.byte_size());
  // Writing over the files that the weights are still being read from must lose nothing.
  write_model(read_model(path), path, {.largest_file = 10'000});
  EXPECT_EQ(elements_of<int32_t>(weight_of(read_model(path))->load()), elements_of<int32_t>(weight));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
  EXPECT_EQ(fs::file_size(folder.path() / "model.onnx.data"), weight.byte_size());
}

TEST_F(OnnxFile, ItsOldWeightsLastUntilItIsReplaced) {
  write_model(model_returning(counting(100'000)), path, {.largest_file = 10'000});
  const std::string old_weights = read_file(folder.path() / "model.onnx.data");
  // A folder in the model's place makes the last step fail.
  Model model = model_returning(counting(1));
  const auto obstruct = [&](size_t, std::span<std::byte> target) {
    fs::remove(path);
    fs::create_directory(path);
    std::ranges::fill(target, std::byte{7});
  };
  model.graph.replace_uses(model.graph.outputs()[0],
                           model.graph.add_constant(Constant::stored(DataType::kInt32, {100'000}, obstruct)));
  EXPECT_TRUE(fails_with(ErrorCode::kFile, "model.onnx", [&] { write_model(model, path, {.largest_file = 10'000}); }));
  EXPECT_EQ(read_file(folder.path() / "model.onnx.data"), old_weights);
}

TEST_F(OnnxFile, AFailedWriteLeavesItWhole) {
  folder.write("model.onnx", "old");
  Model model = model_returning(counting(1));
  const auto unreadable = [](size_t, std::span<std::byte>) { fail(ErrorCode::kFile, "the disk is gone"); };
  model.graph.replace_uses(model.graph.outputs()[0],
                           model.graph.add_constant(Constant::stored(DataType::kInt32, {100'000}, unreadable)));
  EXPECT_TRUE(fails_with(ErrorCode::kFile, "the disk is gone", [&] { write_model(model, path); }));
  EXPECT_EQ(read_file(path), "old");
}

TEST_F(OnnxFile, DamageGivesErrorsAtOldAndNewOpsets) {
  write_model(varied_model(), path);
  std::string bytes = read_file(path);
  const size_t version = bytes.rfind("\x10\x15") + 1;
  for (const char opset : {21, 10}) {
    bytes[version] = opset;
    ASSERT_EQ(read_bytes(bytes).metadata.opsets.at(""), opset);
    const Logger silent{.threshold = Severity::kFatal};
    const auto parse = [&](std::string_view damaged) { read_model(std::as_bytes(std::span(damaged)), silent); };
    EXPECT_GT(count_refusals_of_damaged(bytes, 5000, parse), 2500);
  }
}

TEST_F(OnnxFile, SubgraphsCannotNestWithoutEnd) {
  MessageWriter graph;
  for (int depth = 0; depth < 1000; ++depth) {
    MessageWriter node;
    node.bytes(NodeField::kOpType, "If")
        .message(NodeField::kAttribute, MessageWriter().message(AttributeField::kGraph, graph));
    graph = MessageWriter().message(GraphField::kNode, node);
  }
  OutputFile file(path);
  MessageWriter().message(ModelField::kGraph, graph).write_to(file);
  file.commit();
  EXPECT_TRUE(fails_with(ErrorCode::kUnsupported, "the limit 'nesting'", [&] { read_model(path); }));
}

TEST(OnnxTensor, ListsMayBePackedOrNot) {
  // The shape [2] and the type float, with the elements 1 and 2.
  for (const std::string_view message :
       {"\x08\x02\x10\x01\x25\0\0\x80\x3F\x25\0\0\0\x40"sv, "\x0A\x01\x02\x10\x01\x22\x08\0\0\x80\x3F\0\0\0\x40"sv,
        "\x08\x02\x10\x01\x22\x04\0\0\x80\x3F\x25\0\0\0\x40"sv}) {
    ByteSource source(message);
    EXPECT_THAT(elements_of<float>(read_tensor(message, source).constant->load()), ElementsAre(1, 2));
  }
}

TEST(OnnxBytes, TheErrorSaysWhatTheyAre) {
  for (const auto& [bytes, cause] : std::initializer_list<std::pair<std::string_view, const char*>>{
           {"", "it is empty"},
           {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
           {"PK\x03\x04", "zip archive"},
           {"<!doctype html>", "web page"},
           {std::string_view("\x10\0\0\0\0\0\0\0{\"a\"", 12), "safetensors"},
           {"\x08\x07", "it holds no graph"},
           {"\x38\x01", "field 7 has the wire type 0 instead of 2"},
           {"\x3A\x80\x80\x80\x80\x10", "a field of 4294967296 bytes has only 0 left"},
       }) {
    EXPECT_TRUE(fails_with(ErrorCode::kInvalidModel, cause, [bytes = bytes] { read_bytes(bytes); })) << cause;
  }
}

}  // namespace
}  // namespace ferrule::onnx
