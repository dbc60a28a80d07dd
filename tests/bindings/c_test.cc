#include <gmock/gmock.h>

#include <thread>

#include "core/os/files.h"
#include "ferrule.h"
#include "ferrule/network.h"
#include "support/temporary_folder.h"

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string failure(ferrule_error* error, int code = FERRULE_INVALID_ARGUMENT) {
  EXPECT_EQ(ferrule_error_code(error), code);
  std::string message = ferrule_error_message(error);
  ferrule_error_release(error);
  return message;
}

void succeed(ferrule_error* error) { EXPECT_EQ(failure(error, 0), ""); }

std::vector<float> floats(const ferrule_value* tensor) {
  const auto* const first = static_cast<const float*>(ferrule_tensor_data(tensor));
  return {first, first + ferrule_value_count(tensor)};
}

class CInterface : public testing::Test {
 protected:
  CInterface() {
    Network network;
    const NetworkTensor x = network.add_input("x", DataType::kFloat32, {-1, 2});
    network.mark_output(network.add_activation(x, Activation::kRelu), "positive");
    network.mark_output(network.add_elementwise(x, x, Elementwise::kAdd), "twice");
    network.metadata().custom["key"] = "value";
    network.save(path);
    succeed(ferrule_options_create(&options));
    succeed(ferrule_tensor_borrow(FERRULE_FLOAT32, shape, 2, numbers, sizeof(numbers), &input));
  }
  ~CInterface() override {
    ferrule_session_release(session);
    ferrule_options_release(options);
    ferrule_value_release(input);
    for (ferrule_value* output : outputs) ferrule_value_release(output);
  }

  void open() { succeed(ferrule_session_open(path_text(path).c_str(), options, &session)); }
  ferrule_error* run(const ferrule_cancellation* cancellation = nullptr) {
    const char* const names[] = {"x", "positive", "twice"};
    return ferrule_session_run(session, names, &input, 1, names + 1, outputs, 2, cancellation);
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder.path() / "model.onnx";
  int64_t shape[2] = {1, 2};
  float numbers[2] = {-1, 3};
  ferrule_options* options = nullptr;
  ferrule_session* session = nullptr;
  ferrule_value* input = nullptr;
  ferrule_value* outputs[2] = {};
};

TEST_F(CInterface, DescribesTheModel) {
  open();
  const ferrule_spec& spec = *ferrule_session_spec(session, FERRULE_INPUT, 0);
  EXPECT_STREQ(spec.type_name, "tensor(float)");
  EXPECT_THAT(std::vector(spec.shape, spec.shape + spec.rank), ElementsAre(-1, 2));
  EXPECT_EQ(ferrule_session_count(session, FERRULE_OUTPUT), 2);
  EXPECT_EQ(ferrule_session_spec(session, FERRULE_OUTPUT, 2), nullptr);
  EXPECT_EQ(ferrule_session_spec(session, 9, 0), nullptr);
  EXPECT_STREQ(ferrule_session_metadata(session)->custom_values[0], "value");
  EXPECT_STREQ(ferrule_device_name(0), "cpu");
}

TEST_F(CInterface, OutputsOutliveASessionThatAnotherThreadReleases) {
  open();
  succeed(run());
  std::thread([&] { ferrule_session_release(std::exchange(session, nullptr)); }).join();
  EXPECT_THAT(floats(outputs[0]), ElementsAre(0, 3));
  EXPECT_THAT(floats(outputs[1]), ElementsAre(-2, 6));
}

TEST_F(CInterface, WritesIntoTheTensorsThatItIsGiven) {
  open();
  float twice[2] = {};
  succeed(ferrule_tensor_borrow(FERRULE_FLOAT32, shape, 2, twice, sizeof(twice), &outputs[1]));
  succeed(run());
  EXPECT_THAT(twice, ElementsAre(-2, 6));
  numbers[0] = 4;
  succeed(run());
  EXPECT_THAT(twice, ElementsAre(8, 6));
  EXPECT_THAT(floats(outputs[0]), ElementsAre(4, 3));
}

TEST_F(CInterface, ACancellationHoldsUntilItIsCleared) {
  open();
  ferrule_cancellation* cancellation = nullptr;
  succeed(ferrule_cancellation_create(&cancellation));
  ferrule_cancellation_set(cancellation, 1);
  EXPECT_THAT(failure(run(cancellation), FERRULE_CANCELLED), HasSubstr("cancelled"));
  EXPECT_EQ(outputs[0], nullptr);
  ferrule_cancellation_set(cancellation, 0);
  succeed(run(cancellation));
  ferrule_cancellation_release(cancellation);
}

TEST_F(CInterface, BuildsAnEngineThatLoadsFromBytesWithOptions) {
  const std::filesystem::path engine = folder.path() / "model.engine";
  succeed(ferrule_engine_build(path_text(path).c_str(), path_text(engine).c_str(), nullptr));
  std::string log;
  succeed(ferrule_options_set_log_sink(
      options, [](void* to, int, const char* text) { *static_cast<std::string*>(to) += text; }, &log));
  succeed(ferrule_options_set(options, "log_level", "verbose"));
  succeed(ferrule_options_set(options, "profiling", "true"));
  const std::string bytes = read_file(engine);
  succeed(ferrule_session_from_bytes(bytes.data(), bytes.size(), options, &session));
  succeed(run());
  EXPECT_THAT(floats(outputs[1]), ElementsAre(-2, 6));
  EXPECT_THAT(log, HasSubstr("Relu"));

  ferrule_value* trace = nullptr;
  const char* text = nullptr;
  size_t length = 0;
  succeed(ferrule_session_take_profile(session, &trace));
  succeed(ferrule_tensor_get_string(trace, 0, &text, &length));
  EXPECT_THAT(std::string(text, length), HasSubstr("Relu"));
  ferrule_value_release(trace);
}

TEST_F(CInterface, MistakesAreErrors) {
  ferrule_value* value = nullptr;
  const int64_t huge[] = {int64_t{1} << 40, int64_t{1} << 40};
  EXPECT_THAT(failure(run()), HasSubstr("'session' is NULL"));
  EXPECT_THAT(failure(ferrule_session_open(path_text(path).c_str(), nullptr, nullptr)), HasSubstr("NULL"));
  EXPECT_THAT(failure(ferrule_session_open("absent", nullptr, &session), FERRULE_FILE), HasSubstr("absent"));
  EXPECT_THAT(failure(ferrule_options_set(options, "\xFF\x1B", "1")), HasSubstr(R"('\xff\u001b')"));
  EXPECT_THAT(failure(ferrule_options_set(options, "threads", "-1")), HasSubstr("option 'threads': expected"));
  EXPECT_THAT(failure(ferrule_options_set(options, "speed", "1")), HasSubstr("threads, parallel"));
  EXPECT_THAT(failure(ferrule_tensor_borrow(FERRULE_FLOAT32, shape, 2, numbers, 7, &value)), HasSubstr("only 7"));
  EXPECT_THAT(failure(ferrule_tensor_create(FERRULE_FLOAT32, huge, 2, &value)), HasSubstr("too many"));
  EXPECT_THAT(failure(ferrule_value_item(input, 0, &value)), HasSubstr("sequence or a map"));
  EXPECT_THAT(failure(ferrule_tensor_set_string(input, 0, "a", 1)), HasSubstr("holds float"));
  EXPECT_EQ(value, nullptr);
  EXPECT_EQ(ferrule_tensor_data(nullptr), nullptr);
}

}  // namespace
}  // namespace ferrule
