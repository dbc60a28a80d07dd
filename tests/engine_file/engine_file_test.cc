#include <fstream>
#include <sstream>

#include "compiler/engine_internals.h"
#include "core/hash.h"
#include "engine_file/engine_format.h"
#include "ferrule/builder.h"
#include "ferrule/session_builder.h"
#include "io/little_endian.h"
#include "support/damage.h"
#include "support/outcomes.h"
#include "support/temporary_folder.h"
#include "support/test_model.h"

namespace ferrule {
namespace {

using testing::ElementsAre;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Network product_of(int64_t depth, int64_t cols) {
  Network network;
  const NetworkTensor x = network.add_input("x", DataType::kFloat32, {1, depth});
  network.mark_output(network.add_matrix_product(x, network.add_constant(TestModel().random({depth, cols}))), "y");
  return network;
}

// Only Linux tells.
void expect_mapped([[maybe_unused]] const std::filesystem::path& path, [[maybe_unused]] bool expected) {
#ifdef __linux__
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  EXPECT_EQ(maps.str().find(path_text(path)) != std::string::npos, expected);
#endif
}

TEST(EngineFile, EveryTruncationAndEveryChangeIsRefused) {
  const std::string file = text_of(Builder().build(product_of(3, 2)));
  int unchanged = 0;
  const int refusals = count_refusals_of_damaged(file, 2000, [&](std::string_view damaged) {
    unchanged += damaged == file ? 1 : 0;
    Engine::from_bytes(bytes_of(damaged));
  });
  EXPECT_EQ(refusals + unchanged, file.size() + 2000);
}

TEST(EngineFile, DamageUnderARightChecksumGivesAnErrorOrAnEngine) {
  const std::string file = text_of(Builder().build(product_of(3, 2)));
  const size_t covered = file.size() - engine_file::kChecksumBytes;
  const int refusals = count_refusals_of_damaged(file.substr(0, covered), 3000, [](std::string_view damaged) {
    Engine::from_bytes(bytes_of(std::string(damaged) + little_endian(hash_of(damaged), engine_file::kChecksumBytes)),
                       {.logger = {.threshold = Severity::kFatal}});
  });
  EXPECT_GT(refusals, covered);
}

TEST(EngineFile, ARefusalNamesTheFileAndTheWeightsCheckCanBeSkipped) {
  const TemporaryFolder folder;
  const std::string file = text_of(Builder().build(product_of(300, 400)));
  const auto load = [&](const std::string& bytes, const Options& options = {}) {
    Engine::from_file(folder.write("bad.engine", bytes), options);
  };
  EXPECT_TRUE(fails_with(ErrorCode::kInvalidModel, "bad.engine': it is cut short",
                         [&] { load(file.substr(0, file.size() - 1)); }));
  for (const size_t position : {file.size() / 3, file.size() - 1000}) {
    std::string damaged = file;
    damaged[position] ^= 1;
    EXPECT_TRUE(fails_with(ErrorCode::kInvalidModel, "bad.engine': it is damaged", [&] { load(damaged); }));
    EXPECT_NO_THROW(load(damaged, {.check_weights = false}));
  }
  std::string newer = file;
  newer[engine_file::kMagic.size()] = engine_file::kNewestVersion + 1;
  EXPECT_TRUE(fails_with(ErrorCode::kUnsupported, "format version 3", [&] { load(newer); }));
}

TEST(EngineFile, IsUsedInPlaceUnlessItIsCopied) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "model.engine";
  const Network network = product_of(300, 400);
  const Tensor input = TestModel().random({1, 300});
  const std::vector<float> expected = elements_of<float>(SessionBuilder().load(network).run(input));
  Builder().build_to_file(network, path);
  {
    const Engine engine = Runtime().load(path);
    expect_mapped(path, true);
    EXPECT_FALSE(EngineInternals::model_of(engine)->weights->has_packed_anew());
    std::filesystem::copy(path, folder.path() / "kept");
    Builder().build_to_file(product_of(300, 500), path);
    EXPECT_EQ(elements_of<float>(Session(engine).run(input)), expected);
  }
  const Engine copied = Runtime({.map_engine_files = false}).load(folder.path() / "kept");
  expect_mapped(folder.path(), false);
  EXPECT_FALSE(EngineInternals::model_of(copied)->weights->has_packed_anew());
  std::istringstream stream(read_file(folder.path() / "kept"));
  std::filesystem::resize_file(folder.path() / "kept", 0);
  EXPECT_EQ(elements_of<float>(Session(copied).run(input)), expected);
  EXPECT_EQ(elements_of<float>(SessionBuilder().load(stream).run(input)), expected);
}

TEST(StreamLoading, LoadsFromAStreamThatThrowsAtItsEnd) {
  const TemporaryFolder folder;
  product_of(70, 60).save(folder.path() / "model.onnx");
  std::istringstream stream(read_file(folder.path() / "model.onnx"));
  stream.exceptions(std::ios::badbit | std::ios::failbit | std::ios::eofbit);
  EXPECT_THAT(SessionBuilder().load(stream).run(TestModel().random({1, 70})).shape(), ElementsAre(1, 60));
}

TEST(EngineFile, KeepsItsSettingsUnlessOthersAreAskedFor) {
  const Network network = product_of(300, 400);
  const Tensor input = TestModel().random({1, 300});
  const std::vector<float> mixed = elements_of<float>(SessionBuilder().with_mixed_precision().load(network).run(input));
  std::vector<std::string> messages;
  SessionBuilder loader = SessionBuilder().with_logger(
      {.sink = [&](Severity, std::string_view message) { messages.emplace_back(message); }});
  EXPECT_EQ(elements_of<float>(loader.load(Builder().build(network, {.precision = Precision::kMixed})).run(input)),
            mixed);
  EXPECT_THAT(messages, ElementsAre());
  EXPECT_EQ(elements_of<float>(loader.with_mixed_precision().load(Builder().build(network)).run(input)), mixed);
  EXPECT_THAT(messages, ElementsAre(testing::HasSubstr("packed anew")));
}

TEST(EngineFile, ABuildThatFailsLeavesTheOldFileWhole) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.write("model.engine", "the old one");
  std::vector<double> shares;
  const auto stop_late = [&](double done) { check(shares.emplace_back(done) < 0.9, "enough"); };
  EXPECT_TRUE(
      is_refused("enough", [&] { Builder().build_to_file(product_of(600, 400), path, {.progress = stop_late}); }));
  EXPECT_EQ(read_file(path), "the old one");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_GT(shares.size(), 3);
  EXPECT_TRUE(std::ranges::is_sorted(shares));
}

TEST(StreamLoading, DamageIsRefusedAsFromBytes) {
  const TemporaryFolder folder;
  product_of(70, 60).save(folder.path() / "model.onnx");
  const std::string file = read_file(folder.path() / "model.onnx");
  const int refusals = count_refusals_of_damaged(file, 500, [](std::string_view damaged) {
    std::istringstream stream{std::string(damaged)};
    SessionBuilder().with_logger({.threshold = Severity::kFatal}).load(stream);
  });
  EXPECT_GE(refusals, file.size());
}

}  // namespace
}  // namespace ferrule
