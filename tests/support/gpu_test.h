#pragma once

#include <gmock/gmock.h>

#include "support/gpus.h"
#include "support/test_model.h"

namespace ferrule {

/// A test that runs on the simulated GPU, and on a real one if it is there.
class GpuTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    take_log();
    if (!find_device(GetParam())) GTEST_SKIP() << explain_absence(GetParam());
  }

  static Device gpu() { return Device(GetParam()); }
  static bool is_simulated() { return gpu() == simulated_gpu(); }
  static cuda::SimulationLog take_log() { return simulation().gpu->take_log(); }
  static Options at(MatmulPrecision precision) {
    Options options = wholly_on(gpu());
    options.matmul_precision = precision;
    return options;
  }

  Tensor expected() const { return model.reference()[0].tensor(); }
  Tensor run(const Session& session) const { return session.run(model.inputs())[0].tensor().to(Device()); }
  Tensor run(const Options& options) const { return run(Session(model.compile(options))); }

  std::vector<std::string> kernels(Options options = wholly_on(gpu())) const {
    options.profiling = true;
    const Session session(model.compile(options));
    run(session);
    std::vector<std::string> names;
    for (const ProfileEvent& event : session.engine().take_profile().events) {
      EXPECT_EQ(event.device, gpu()) << event.op_type;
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

}  // namespace ferrule
