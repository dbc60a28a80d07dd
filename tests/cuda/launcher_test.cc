// What happens when the libraries refuse, and the choice among their algorithms.
#include "ferrule/builder.h"
#include "network/network_state.h"
#include "support/gpu_test.h"

namespace ferrule {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

void add_each_library_call(TestModel& model) {
  Edge* const sums =
      model.op("Conv", {model.input({2, 4, 6, 6}), model.weights({8, 2, 3, 3}), model.weights({8})}, {{"group", 2}});
  Edge* const image =
      model.op("ConvTranspose", {model.op("Relu", {sums}), model.weights({8, 4, 2, 2})}, {{"strides", Shape{2, 2}}});
  Edge* const product = model.op("MatMul", {image, model.weights({8, 8})});
  Edge* const heads = model.op("Erf", {model.op("Relu", {model.op("Add", {product, model.weights({8})})})});
  model.output(model.op("Attention", {heads, heads, heads}));
}

TEST(Launcher, EachRefusalLeadsToAPlainerWayWithTheSameResult) {
  const AddedSimulation moody("moody");
  TestModel model;
  add_each_library_call(model);
  const Tensor expected = model.reference()[0].tensor();
  std::vector<std::string> messages;
  Options options = wholly_on(moody.device);
  options.logger = {Severity::kInfo, [&](Severity, std::string_view message) { messages.emplace_back(message); }};
  for (uint64_t seed = 0; seed < 40; ++seed) {
    moody.gpu->simulation = {.refused_share = 0.5, .seed = seed};
    const bool is_exact = seed % 2 == 0;
    options.matmul_precision = is_exact ? MatmulPrecision::kHighest : MatmulPrecision::kMedium;
    const Session session(model.compile(options));
    for (int run = 0; run < 3; ++run)
      ASSERT_TRUE(is_close(session.run(model.inputs())[0].tensor().to(Device()), expected, is_exact ? 1e-5 : 0.3));
  }
  for (const char* way :
       {"the epilogue of a convolution", "the epilogue of 1 GEMMs", "cuDNN does not take a convolution",
        "cuBLASLt does not take", "cuDNN does not take attention", "NVRTC has not compiled"})
    EXPECT_THAT(messages, Contains(HasSubstr(way)));
}

TEST_P(GpuTest, AnEngineFileKeepsTheFastestAlgorithms) {
  Edge* const image = model.op("Conv", {model.input({2, 16, 12, 12}), model.weights({32, 16, 3, 3})});
  model.output(model.op("MatMul", {image, model.weights({10, 16})}));
  Network network;
  NetworkState::of(network).adopt(model.model());
  const std::vector<std::byte> file = Builder().build(network, {.providers = {GetParam()}});
  const cuda::SimulationLog of_build = take_log();

  std::vector<std::string> warnings;
  const Logger logger{.sink = [&](Severity, std::string_view message) { warnings.emplace_back(message); }};
  const auto run_on = [&](const char* device) {
    return run(Session(Engine::from_bytes(file, {.logger = logger, .providers = {device}})));
  };
  EXPECT_TRUE(is_close(run_on(GetParam()), expected()));
  EXPECT_THAT(warnings, IsEmpty());
  const cuda::SimulationLog of_run = take_log();
  EXPECT_TRUE(is_close(run_on("cpu"), expected()));
  if (!is_simulated()) return;
  EXPECT_GT(of_build.timings, 0);
  EXPECT_EQ(of_run.timings + of_run.slower_algorithms, 0);
  run(wholly_on(gpu()));
  EXPECT_EQ(take_log().slower_algorithms, 2);
}

}  // namespace
}  // namespace ferrule
