#include "graph/graph.h"

#include <numeric>

#include "graph/builder.h"
#include "support/outcomes.h"

namespace ferrule {
namespace {

using testing::ElementsAre;

std::vector<std::string> operators_of(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) names.push_back(node.op_type);
  return names;
}

class GraphWithInput : public testing::Test {
 protected:
  Graph graph;
  Edge* x = graph.add_input("x", {});
  GraphBuilder build{graph};
};

TEST_F(GraphWithInput, ReplacingAnEdgeMovesEveryUse) {
  Edge* negated = build.op("Neg", {x});
  Edge* doubled = build.op("Add", {negated, negated});
  graph.add_output(doubled);
  graph.add_output(negated);
  graph.replace_uses(negated, x);
  graph.remove_unused();
  EXPECT_THAT(operators_of(graph), ElementsAre("Add"));
  EXPECT_THAT(doubled->producer()->inputs(), ElementsAre(x, x));
  EXPECT_THAT(graph.outputs(), ElementsAre(doubled, x));
  EXPECT_EQ(x->consumers().size(), 2U);
}

TEST_F(GraphWithInput, UnusedConstantsAreReleased) {
  Edge* weight = build.ints({1});
  const std::weak_ptr<const Constant> watcher = weight->constant();
  build.op("Neg", {build.op("Add", {x, weight})});
  graph.remove_unused();
  EXPECT_TRUE(graph.nodes().empty());
  EXPECT_TRUE(watcher.expired());
}

TEST_F(GraphWithInput, SortingCopesWithALongReversedChain) {
  Edge* wanted = graph.add_edge();
  for (int i = 0; i < 50'000; ++i) {
    Edge* input = graph.add_edge();
    graph.add_node({.op_type = "Neg"}, {input}, {std::exchange(wanted, input)});
  }
  graph.add_node({.op_type = "Abs"}, {x}, {wanted});
  graph.sort();
  const Edge* previous = x;
  for (const Node& node : graph.nodes()) ASSERT_EQ(node.input(0), std::exchange(previous, node.output()));
}

TEST_F(GraphWithInput, SortingRefusesACycle) {
  Edge* loop = graph.add_edge();
  graph.add_node({.op_type = "Add", .name = "sum"}, {x, build.op("Neg", {loop})}, {loop});
  EXPECT_TRUE(fails_with(ErrorCode::kInvalidModel, "depends on its own output", [&] { graph.sort(); }));
}

TEST_F(GraphWithInput, AClonesSubgraphsAreItsOwn) {
  const auto body = std::make_shared<Graph>();
  body->add_output(GraphBuilder(*body).op("Neg", {body->add_input("item", {})}));
  graph.add_output(build.op("SequenceMap", {x}, {{"body", body}}));
  const Graph copy = graph.clone();
  EXPECT_EQ(to_string(copy), to_string(graph));
  body->nodes().front().op_type = "Abs";
  EXPECT_THAT(operators_of(*copy.nodes().front().subgraphs()[0]), ElementsAre("Neg"));
}

TEST(Attributes, SayWhatIsWrong) {
  const Attributes attributes{{"axis", 1}, {"mode", "sideways"}};
  EXPECT_EQ(attributes.integer("absent", 5), 5);
  EXPECT_TRUE(fails_with(ErrorCode::kInvalidModel, "'absent' is missing", [&] { attributes.integer("absent"); }));
  EXPECT_TRUE(
      fails_with(ErrorCode::kInvalidModel, "must be a float, but it is an integer", [&] { attributes.real("axis"); }));
  EXPECT_TRUE(
      fails_with(ErrorCode::kInvalidModel, "one of: up, down", [&] { attributes.choice("mode", {"up", "down"}); }));
}

TEST(Constant, AnyRangeOfMatricesSideBySideCanBeRead) {
  std::vector<int16_t> left(4000 * 3);
  std::vector<int16_t> right(4000 * 2);
  std::iota(left.begin(), left.end(), 0);
  std::iota(right.begin(), right.end(), 20000);
  const ConstantPtr both =
      Constant::side_by_side({Constant::of(Tensor::of({4000, 3}, left)), Constant::of(Tensor::of({4000, 2}, right))});
  std::array<int16_t, 8> part{};
  both->open()(4 * sizeof(int16_t), std::as_writable_bytes(std::span(part)));
  EXPECT_THAT(part, testing::ElementsAre(20001, 3, 4, 5, 20002, 20003, 6, 7));
}

TEST(Constant, OnlyASmallOneIsReadAtOnce) {
  int reads = 0;
  const Constant::Reader reader = [&](size_t /*offset*/, std::span<std::byte> target) {
    ++reads;
    std::ranges::fill(target, std::byte{3});
  };
  const ConstantPtr large = Constant::stored(DataType::kUInt8, {Constant::kSmallBytes + 1}, reader);
  EXPECT_EQ(reads, 0);
  EXPECT_EQ(large->resident(), nullptr);
  EXPECT_THAT(elements_of<uint8_t>(large->load()), testing::Each(3));
  EXPECT_NE(Constant::stored(DataType::kUInt8, {Constant::kSmallBytes}, reader)->resident(), nullptr);
}

}  // namespace
}  // namespace ferrule
