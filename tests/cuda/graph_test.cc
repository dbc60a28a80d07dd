// Streams, and the graphs that are made of their work: by us, and by their owners.
#include "session/session_internals.h"
#include "support/gpu_test.h"

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST_P(GpuTest, AWarmRunFromHostToHostIsOneLaunch) {
  add_layers();
  const Session session(model.compile(wholly_on(gpu())));
  Tensor input = model.inputs()[0].second.tensor();
  for (int i = 0; i < 6; ++i) {
    input.mutable_values<float>()[i] += 1;
    take_log();
    ASSERT_TRUE(is_close(SessionInternals::run_to_host(session, {{"x0", input.clone()}})[0].tensor(), expected()));
    const cuda::SimulationLog log = take_log();
    if (!is_simulated() || i == 0) continue;
    EXPECT_EQ(log.submissions, 1);
    EXPECT_EQ(log.recordings, i == 1 ? 1 : 0);
  }
}

TEST_P(GpuTest, MemoryOnTheDeviceIsCopiedWithinTheGraphOnlyOnceItHasMoved) {
  add_layers();
  const Session session(model.compile(wholly_on(gpu())));
  Tensor input = model.inputs()[0].second.tensor();
  std::vector<std::pair<Tensor, Tensor>> places;
  for (int i = 0; i < 8; ++i) {
    const bool moves = i >= 3;
    if (moves || i == 0) {
      input.mutable_values<float>()[i] += 1;
      places.emplace_back(input.to(gpu()), Tensor::empty(DataType::kFloat32, {2, 16}, gpu()));
    }
    take_log();
    session.run_into({{"x0", places.back().first}}, {{"y0", places.back().second}});
    cuda::SimulationLog log = take_log();
    ASSERT_TRUE(is_close(places.back().second.to(Device()), expected()));
    if (!is_simulated() || i == 0) continue;
    EXPECT_EQ(log.submissions, 1);
    EXPECT_EQ(log.recordings, i == 1 || i == 3 ? 1 : 0);
    EXPECT_EQ(log.launches["copy"], moves ? 2 : 0);
  }
}

TEST_P(GpuTest, StepsOnTheCpuPartTheGraphs) {
  Edge* const first = model.op("Softmax", {model.input({4, 9})});
  model.output(first);
  model.output(model.op("Add", {model.op("Softmax", {model.op("Hardmax", {first})}), first}));
  const Session session(model.compile(wholly_on(gpu())));
  for (int i = 0; i < 5; ++i) {
    Tensor(model.inputs()[0].second.tensor()).mutable_values<float>()[i] += 2;
    const std::vector<Value> results = session.run(model.inputs());
    for (size_t k = 0; k < 2; ++k)
      ASSERT_TRUE(is_close(results[k].tensor().to(Device()), model.reference()[k].tensor()));
  }
}

TEST(Graphs, OneThatCannotBeMadeIsWarnedOfOnce) {
  const AddedSimulation failing("failing", {.fails_to_record = true});
  TestModel model;
  model.output(model.op("Softmax", {model.input({4, 9})}));
  std::vector<std::string> warnings;
  Options options = wholly_on(failing.device);
  options.logger.sink = [&](Severity, std::string_view message) { warnings.emplace_back(message); };
  const Session session(model.compile(options));
  for (int i = 0; i < 4; ++i)
    ASSERT_TRUE(
        is_close(SessionInternals::run_to_host(session, model.inputs())[0].tensor(), model.reference()[0].tensor()));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("launched one by one: the capture was invalidated")));
}

TEST_P(GpuTest, AStreamOfTheCallersIsUsedAsItIs) {
  const Stream owner(gpu());
  const Stream adopted = Stream::from_native(gpu(), owner.native_handle());
  EXPECT_EQ(adopted.native_handle(), owner.native_handle());
  add_layers();
  const Engine engine = model.compile(wholly_on(gpu()));
  ExecutionContext context(engine);
  Tensor input = model.inputs()[0].second.tensor().to(gpu());
  Tensor output = Tensor::empty(DataType::kFloat32, {2, 16}, gpu());
  context.set_input("x0", Tensor::borrow_on(gpu(), input.type(), input.shape(), input.mutable_data()));
  context.bind_output("y0", output);
  context.enqueue(adopted);
  adopted.synchronize();
  EXPECT_TRUE(is_close(output.to(Device()), model.reference()[0].tensor()));
}

TEST(Graphs, ACallerCanCaptureAWarmRunAndIsToldWhyNotAnother) {
  cuda::SimulatedGpu& gpu = *simulation().gpu;
  TestModel model;
  model.output(model.op("Softmax", {model.op("MatMul", {model.input({4, 9}), model.weights({9, 5})})}));
  const Engine engine = model.compile(wholly_on(simulated_gpu()));
  const Stream stream(simulated_gpu());
  Tensor on_host = model.inputs()[0].second.tensor();
  const DeviceBuffer input(on_host.byte_size(), simulated_gpu());
  const Tensor output = Tensor::empty(DataType::kFloat32, {4, 5}, simulated_gpu());
  ExecutionContext context(engine);
  std::function<void()> graph;
  const auto capture = [&] {
    gpu.begin_capture(stream.native_handle());
    const std::string error = error_of([&] { context.enqueue(stream); });
    EXPECT_THAT(error_of([&] { stream.synchronize(); }), HasSubstr("being captured, so it cannot be waited for"));
    graph = gpu.end_capture(stream.native_handle());
    return error;
  };
  context.set_input("x0", on_host);
  EXPECT_THAT(capture(), HasSubstr("must have run with the same shapes"));
  context.enqueue(stream);
  EXPECT_THAT(capture(), HasSubstr("needs the host"));
  context.set_tensor_address("x0", input);
  context.enqueue(stream);
  EXPECT_THAT(capture(), HasSubstr("each output is bound"));
  context.bind_output("y0", output);
  ASSERT_EQ(capture(), "no error");
  for (int i = 0; i < 2; ++i) {
    on_host.mutable_values<float>()[i] += 1;
    input.copy_from_host(std::as_bytes(on_host.values<float>()));
    graph();
    EXPECT_TRUE(is_close(output.to(Device()), model.reference()[0].tensor()));
  }
}

TEST(Graphs, AComputeStreamTakesEveryRunAndMustBeAProviders) {
  TestModel model;
  model.output(model.op("Softmax", {model.input({4, 9})}));
  Options options = wholly_on(simulated_gpu());
  const Stream stream = options.compute_stream.emplace(simulated_gpu());
  const Session session(model.compile(options));
  EXPECT_TRUE(is_close(session.run(model.inputs())[0].tensor().to(Device()), model.reference()[0].tensor()));
  simulation().gpu->begin_capture(stream.native_handle());
  EXPECT_THAT(error_of([&] { session.run(model.inputs()); }), HasSubstr("being captured"));
  simulation().gpu->end_capture(stream.native_handle());
  options.providers.clear();
  EXPECT_THAT(error_of([&] { model.compile(options); }), HasSubstr("among the providers"));
}

}  // namespace
}  // namespace ferrule
