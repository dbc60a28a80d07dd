// One Session under many callers at once.
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <thread>

#include "support/outcomes.h"
#include "support/test_model.h"

namespace ferrule {
namespace {

// Pictures of several sizes, through threaded kernels and a node whose shape depends on data.
class Concurrency : public testing::Test {
 protected:
  Concurrency() {
    Edge* x = model.op("Conv", {model.input(model.random({1, 16, 8, 8}), true), model.weights({32, 16, 3, 3})});
    x = model.op("Reshape", {model.op("Gelu", {x}), model.ints({-1, 32})});
    model.output(model.op("Softmax", {model.op("MatMul", {x, model.weights({32, 100})})}));
    model.output(model.op("NonZero", {model.op("Relu", {model.op("ReduceMean", {x, model.ints({0})})})}));
    const Session serial(model.compile({.threads = 1}));
    for (const int64_t side : {3, 17, 30, 41}) {
      inputs.push_back({{"x0", model.random({1, 16, side, side})}});
      expected.push_back(serial.run(inputs.back()));
    }
  }

  bool answers_as_in_series(const Session& session, size_t turn, const RunOptions& options = {}) const {
    turn %= inputs.size();
    return std::ranges::equal(session.run(inputs[turn], {}, options), expected[turn], have_same_bits);
  }

  TestModel model;
  std::vector<NamedValues> inputs;
  std::vector<std::vector<Value>> expected;
};

TEST_F(Concurrency, EightCallersGetTheBitsOfASerialRun) {
  for (const int threads : {1, 2, 3, 7, 32}) {
    const Session session(model.compile({.threads = threads, .parallel = threads == 3, .profiling = threads == 2}));
    std::vector<std::jthread> callers(8);
    for (size_t i = 0; i < callers.size(); ++i) {
      callers[i] = std::jthread([&, i] {
        for (size_t turn = i; turn < i + 8; ++turn) EXPECT_TRUE(answers_as_in_series(session, turn)) << threads;
        session.engine().trim();
      });
    }
  }
}

TEST_F(Concurrency, RunsThatFailDoNotDisturbTheOthers) {
  const Session session(model.compile({.threads = 3}));
  const std::jthread failing([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::atomic<int> checks{0};
      const RunOptions halfway{.should_stop = [&] { return ++checks > 3; }};
      EXPECT_TRUE(fails_with(ErrorCode::kCancelled, "cancelled", [&] { answers_as_in_series(session, 3, halfway); }));
      EXPECT_TRUE(is_refused("Conv", [&] { session.run(Tensor::zeros(DataType::kFloat32, {1, 15, 8, 8})); }));
    }
  });
  for (size_t turn = 0; turn < 20; ++turn) EXPECT_TRUE(answers_as_in_series(session, turn));
}

#ifndef _WIN32
TEST_F(Concurrency, AForkedChildRunsWhateverTheOtherThreadsWereDoing) {
  const Session session(model.compile({.threads = 2}));
  ASSERT_TRUE(answers_as_in_series(session, 3));
  // These spend most of their time holding the locks that a run needs.
  const auto keep = [](auto action) {
    return std::jthread([action](const std::stop_token& stop) {
      while (!stop.stop_requested()) action();
    });
  };
  const std::jthread running = keep([&] { answers_as_in_series(session, 0); });
  const std::jthread asking = keep([&] { session.engine().memory_usage(); });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);  // A deadlock then fails the test instead of hanging it.
      _exit(answers_as_in_series(session, 3) ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0);
  }
}
#endif

}  // namespace
}  // namespace ferrule
