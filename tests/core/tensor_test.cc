#include "ferrule/tensor.h"

#include <array>

#include "ferrule/value.h"
#include "support/outcomes.h"

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Tensor, CopiesShareElementsAndClonesDoNot) {
  Tensor tensor = Tensor::of<int32_t>({2}, {1, 2});
  const std::array others{tensor, tensor.clone()};
  const uint64_t version = others[0].version();
  tensor.mutable_values<int32_t>()[0] = 7;
  EXPECT_THAT(elements_of<int32_t>(others[0]), ElementsAre(7, 2));
  EXPECT_THAT(elements_of<int32_t>(others[1]), ElementsAre(1, 2));
  EXPECT_GT(others[0].version(), version);
}

TEST(Tensor, BorrowsStridedMemory) {
  std::array<float, 6> memory{1, 2, 3, 4, 5, 6};
  const Tensor transposed = Tensor::borrow(DataType::kFloat32, {3, 2}, memory.data(), {1, 3});
  EXPECT_EQ(transposed.data(), memory.data());
  EXPECT_TRUE(is_refused("contiguous()", [&] { transposed.values<float>(); }));
  EXPECT_THAT(elements_of<float>(transposed.reshaped({6})), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(elements_of<float>(Tensor::borrow(DataType::kFloat32, {3}, &memory[4], {-2})), ElementsAre(5, 3, 1));
}

TEST(Tensor, KeepsTheOwnerOfBorrowedMemoryAlive) {
  auto memory = std::make_shared<float>(3);
  const std::weak_ptr<float> watcher = memory;
  Tensor tensor = Tensor::borrow(DataType::kFloat32, {}, memory.get(), {}, memory);
  memory.reset();
  EXPECT_FALSE(watcher.expired());
  tensor = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensor, OwnsItsStrings) {
  std::vector<std::string> texts{std::string(100, 'a'), ""};
  Tensor tensor = Tensor::of({2}, texts);
  texts[0].assign(100, 'b');
  tensor.set_string(1, std::string("later"));
  tensor = tensor.clone();
  EXPECT_THAT(elements_of<std::string_view>(tensor), ElementsAre(std::string(100, 'a'), "later"));
}

TEST(Tensor, RefusesWhatDoesNotFit) {
  EXPECT_TRUE(is_refused("needs 4 values", [] { Tensor::of<float>({2, 2}, {1, 2, 3}); }));
  EXPECT_TRUE(is_refused("it holds float", [] { Tensor::scalar(1.0F).values<double>(); }));
  EXPECT_TRUE(is_refused("cannot reshape [2] to [3]", [] { Tensor::zeros(DataType::kBool, {2}).reshaped({3}); }));
  EXPECT_THROW(Tensor::empty(DataType::kFloat32, {-1}), Error);
  EXPECT_THROW(Tensor::empty(DataType::kFloat32, {INT64_MAX, 2}), Error);
  EXPECT_TRUE(
      fails_with(ErrorCode::kOutOfMemory, "cannot allocate", [] { Tensor::empty(DataType::kInt8, {1LL << 60}); }));
  alignas(8) std::array<char, 8> bytes{};
  EXPECT_TRUE(is_refused("aligned", [&] { Tensor::borrow(DataType::kFloat32, {1}, &bytes[1]); }));
}

TEST(Tensor, PrintsItsTypeShapeAndEnds) {
  EXPECT_THAT(to_string(Tensor::of<float>({1, 2}, {1.5, -2})),
              testing::AllOf(HasSubstr("float[1,2]"), HasSubstr("1.5")));
  const std::string large = to_string(Tensor::zeros(DataType::kInt64, {1000, 1000}));
  EXPECT_THAT(large, HasSubstr("..."));
  EXPECT_LT(large.size(), 2000U);
}

TEST(Value, NamesTheKindThatItHolds) {
  EXPECT_TRUE(is_refused("the value is a sequence", [] { Value::sequence({}).tensor(); }));
  EXPECT_TRUE(is_refused("the value is none", [] { Value().items(); }));
  EXPECT_TRUE(
      is_refused("of one length", [] { Value::map(Tensor::of<int64_t>({1}, {1}), Tensor::of<float>({2}, {1, 2})); }));
}

}  // namespace
}  // namespace ferrule
