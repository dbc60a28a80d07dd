// What a GPU adds to the operators, whose results every test of a TestModel compares.
#include <gmock/gmock.h>

#include "support/gpus.h"
#include "support/test_model.h"

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class GpuTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    simulated_gpu();
    if (!find_device(GetParam())) GTEST_SKIP() << explain_absence(GetParam());
  }

  static Device gpu() { return Device(GetParam()); }
  Tensor run(const Session& session) const { return session.run(model.inputs())[0].tensor().to(Device()); }
  Tensor run(const Options& options) const { return run(Session(model.compile(options))); }

  std::vector<std::string> kernels(Options options = wholly_on(gpu())) const {
    options.profiling = true;
    const Session session(model.compile(options));
    run(session);
    std::vector<std::string> names;
    for (const ProfileEvent& event : session.engine().take_profile().events) {
      if (event.kernel != "upload" && event.kernel != "download") names.push_back(event.kernel);
    }
    return names;
  }

  void add_layers() {
    Edge* const image = model.op("Conv", {model.input({2, 16, 6, 6}), model.weights({32, 16, 3, 3})});
    model.output(model.op("MatMul", {model.op("Flatten", {image}), model.weights({512, 16})}));
  }

  TestModel model;
};

INSTANTIATE_TEST_SUITE_P(Devices, GpuTest, testing::Values("simulated", "cuda"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(GpuTest, AProductTakesItsBiasItsResidualAndItsRelu) {
  Edge* const product = model.op("MatMul", {model.input({2, 5, 24}), model.weights({24, 12})});
  Edge* const biased = model.op("Add", {product, model.weights({12})});
  model.output(model.op("Relu", {model.op("Add", {biased, model.input({2, 5, 12})})}));
  EXPECT_THAT(kernels(), ElementsAre("gemm"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, SumsThatAreReadTwiceStayOutOfTheEpilogue) {
  Edge* const product = model.op("MatMul", {model.input({5, 24}), model.weights({24, 12})});
  model.output(model.op("Mul", {model.op("Relu", {model.op("Add", {product, model.weights({12})})}), product}));
  EXPECT_THAT(kernels(), ElementsAre("gemm", "pointwise"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, AVeryLargeBatchIsMultipliedInParts) {
  model.output(model.op("MatMul", {model.input({2, 32768, 1, 2}), model.input({2, 32768, 2, 2})}));
  EXPECT_THAT(kernels(), ElementsAre("gemm", "gemm"));
  EXPECT_TRUE(is_close(run(wholly_on(gpu())), model.reference()[0].tensor()));
}

TEST_P(GpuTest, AttentionIsOneKernel) {
  Edge* const scores = model.op("MatMul", {model.input({1, 3, 7, 8}), model.input({1, 3, 8, 70})});
  Edge* const weights = model.op("Softmax", {model.op("Add", {scores, model.input({1, 1, 7, 70})})});
  model.output(model.op("MatMul", {weights, model.input({1, 3, 70, 5})}));
  EXPECT_THAT(kernels(), ElementsAre("attention", "copy"));
  EXPECT_TRUE(model.agrees_with_reference());
}

TEST_P(GpuTest, Tf32AndHalvesAreCloseAndOnlyUsedWhenAskedFor) {
  add_layers();
  const Tensor expected = model.reference()[0].tensor();
  Options rounding = wholly_on(gpu());
  EXPECT_TRUE(is_close(run(rounding), expected));
  rounding.allow_tf32 = true;
  EXPECT_TRUE(is_close(run(rounding), expected, 2e-3));
  // A real GPU is allowed to round, and need not.
  if (gpu() == simulated_gpu()) {
    EXPECT_FALSE(is_close(run(rounding), expected));
  }
  Options mixed = wholly_on(gpu());
  mixed.precision = Precision::kMixed;
  EXPECT_TRUE(is_close(run(mixed), expected, 2e-3));
  EXPECT_FALSE(is_close(run(mixed), expected));
}

TEST_P(GpuTest, ARepeatedPlanIsRecordedOnceAndReadsNewInputs) {
  add_layers();
  const Session session(model.compile(wholly_on(gpu())));
  const int recordings = cuda::simulated_recordings;
  const int replays = cuda::simulated_replays;
  Tensor input = model.inputs()[0].second.tensor();
  for (int i = 0; i < 20; ++i) {
    input.mutable_values<float>()[i] += 1;
    ASSERT_TRUE(is_close(run(session), model.reference()[0].tensor()));
  }
  if (gpu() != simulated_gpu()) return;
  EXPECT_EQ(cuda::simulated_recordings - recordings, 1);
  EXPECT_EQ(cuda::simulated_replays - replays, 19);
}

TEST_P(GpuTest, ABadIndexIsAnErrorAndTheNextRunWorks) {
  Tensor indices = Tensor::of<int64_t>({2}, {1, 4});
  model.output(model.op("Gather", {model.input({4, 3}), model.input(indices)}));
  const Session session(model.compile(wholly_on(gpu())));
  EXPECT_THAT(error_of([&] { run(session); }), HasSubstr("out of range"));
  indices.mutable_values<int64_t>()[1] = -4;
  EXPECT_TRUE(is_close(run(session), model.reference()[0].tensor()));
}

TEST_P(GpuTest, TooMuchMemoryIsAnErrorAndLessIsNot) {
  EXPECT_THAT(error_of([] { DeviceDriver::of(gpu()).allocate(size_t{1} << 42); }), HasSubstr("too little memory"));
  EXPECT_EQ(Tensor::scalar(3.0F).to(gpu()).item(), 3);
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

}  // namespace
}  // namespace ferrule
