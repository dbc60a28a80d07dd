#include "ferrule/batcher.h"

#include <latch>
#include <thread>

#include "onnx/writer.h"
#include "support/outcomes.h"
#include "support/temporary_folder.h"
#include "support/test_model.h"

namespace ferrule {
namespace {

// A model that looks its input up in a table of ten rows.
class Batching : public testing::Test {
 protected:
  Batcher load(const BatcherOptions& options = {}) {
    TestModel model;
    model.output(model.op("Gather", {model.weights({10, 3}), model.input(ids({1}), /*is_dynamic=*/true)}));
    onnx::write_model(model.model(), folder_.path() / "model.onnx");
    return Batcher(folder_.path() / "model.onnx", {}, options);
  }

  static Tensor ids(const std::vector<int64_t>& values) { return Tensor::of({std::ssize(values)}, values); }

  static std::future<Tensor> submit(const Batcher& batcher, const Tensor& input, RunOptions options = {}) {
    const auto promise = std::make_shared<std::promise<Tensor>>();
    batcher.submit({{"x0", input}}, {}, std::move(options),
                   [promise](std::vector<Value> outputs, const std::exception_ptr& error) {
                     error ? promise->set_exception(error) : promise->set_value(outputs[0].tensor());
                   });
    return promise->get_future();
  }

  // Holds the Batcher's thread until `release`, so that the requests between wait together.
  void hold(const Batcher& batcher) {
    batcher.submit({{"x0", ids({0})}}, {}, {},
                   [latches = latches_](const std::vector<Value>&, const std::exception_ptr&) {
                     latches->is_held.count_down();
                     latches->is_released.wait();
                   });
    latches_->is_held.wait();
  }
  void release() { latches_->is_released.count_down(); }

 private:
  struct Latches {
    std::latch is_held{1};
    std::latch is_released{1};
  };

  TemporaryFolder folder_;
  std::shared_ptr<Latches> latches_ = std::make_shared<Latches>();
};

TEST_F(Batching, RequestsThatWaitTogetherShareRunsUpToTheLimit) {
  const Batcher batcher = load({.max_batch_size = 4});
  const std::vector<Tensor> inputs{ids({1, 2}), ids({3, 4, 5}), ids({6}), ids({7}), ids({1, 2, 3, 4, 5})};
  std::vector<std::future<Tensor>> answers;
  answers.reserve(inputs.size());
  hold(batcher);
  for (const Tensor& input : inputs) answers.push_back(submit(batcher, input));
  release();
  for (size_t i = 0; i < inputs.size(); ++i)
    EXPECT_TRUE(is_close(answers[i].get(), batcher.session().run(inputs[i]), 0));
  EXPECT_EQ(batcher.usage().requests, 6);
  EXPECT_EQ(batcher.usage().batches, 4);
}

TEST_F(Batching, ABadRequestFailsAlone) {
  const Batcher batcher = load();
  hold(batcher);
  std::future<Tensor> out_of_range = submit(batcher, ids({10}));
  std::future<Tensor> good = submit(batcher, ids({2}));
  std::future<Tensor> wrong_type = submit(batcher, Tensor::of<float>({1}, {1}));
  release();
  EXPECT_TRUE(is_refused("10", [&] { out_of_range.get(); }));
  EXPECT_TRUE(is_refused("wrong type", [&] { wrong_type.get(); }));
  EXPECT_TRUE(is_close(good.get(), batcher.session().run(ids({2})), 0));
}

TEST_F(Batching, AFullQueueRefusesUntilARequestIsStopped) {
  const Batcher batcher = load({.max_queue_size = 1});
  std::stop_source stop;
  hold(batcher);
  std::future<Tensor> stopped = submit(batcher, ids({1}), {.stop_token = stop.get_token()});
  EXPECT_TRUE(fails_with(ErrorCode::kOverloaded, "max_queue_size", [&] { submit(batcher, ids({1})); }));
  stop.request_stop();
  std::future<Tensor> later = submit(batcher, ids({1}));
  EXPECT_TRUE(fails_with(ErrorCode::kCancelled, "stopped", [&] { stopped.get(); }));
  release();
  EXPECT_EQ(later.get().shape(), (Shape{1, 3}));
}

TEST_F(Batching, ARequestOutlivesItsBatcherAndTheMemoryThatItBorrowed) {
  std::optional<Batcher> batcher = load();
  const Tensor expected = batcher->session().run(ids({4}));
  int64_t id = 4;
  hold(*batcher);
  std::future<Tensor> answer = submit(*batcher, Tensor::borrow({1}, &id));
  id = 5;
  batcher.reset();
  release();
  EXPECT_TRUE(is_close(answer.get(), expected, 0));
}

TEST_F(Batching, ManyThreadsEachGetTheirOwnRows) {
  const Batcher batcher = load();
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int64_t caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&, input = ids({caller, 9 - caller})] {
      const Tensor expected = batcher.session().run(input);
      for (int i = 0; i < 100; ++i) EXPECT_TRUE(is_close(batcher.run({{"x0", input}})[0].tensor(), expected, 0));
    });
  }
}

}  // namespace
}  // namespace ferrule
