// Buffers, addresses and streams behave alike on the CPU and on another device.
#include <future>

#include "ferrule/builder.h"
#include "support/outcomes.h"
#include "support/test_device.h"

namespace ferrule {
namespace {

using testing::ElementsAre;

class OnEachDevice : public testing::TestWithParam<bool> {
 protected:
  Engine build(const Network& network) const {
    return Runtime({.providers = {std::string(device.name())}, .placement = {.least_bytes = 0}})
        .deserialize(Builder().build(network));
  }

  Engine doubler() const {
    Network network;
    const NetworkTensor x = network.add_input("x", DataType::kFloat32, {-1, 2});
    network.mark_output(network.add_concat({network.add_elementwise(x, x, Elementwise::kAdd), x}, 0), "y");
    return build(network);
  }

  DeviceBuffer buffer_of(const std::vector<float>& values) const {
    DeviceBuffer buffer(values.size() * sizeof(float), device);
    buffer.copy_from_host(std::as_bytes(std::span(values)));
    return buffer;
  }

  template <class T = float>
  static std::vector<T> contents(const DeviceBuffer& buffer) {
    std::vector<T> values(buffer.size() / sizeof(T));
    buffer.copy_to_host(std::as_writable_bytes(std::span(values)));
    return values;
  }

  const Device device = GetParam() ? test_device() : Device();
};

INSTANTIATE_TEST_SUITE_P(Streams, OnEachDevice, testing::Bool());

TEST_P(OnEachDevice, EachRunKeepsTheAddressesAndShapesThatItWasEnqueuedWith) {
  ExecutionContext context = doubler().create_context();
  const Stream stream(device);
  const DeviceBuffer first = buffer_of({1, 2});
  const DeviceBuffer second(16, device);
  const DeviceBuffer third(32, device);
  EXPECT_THAT(context.tensor_shape("y"), ElementsAre(-1, 2));
  context.set_input_shape("x", {1, 2});
  context.set_tensor_address("x", first.data());
  context.set_tensor_address("y", second.data());
  context.enqueue(stream);
  context.set_input_shape("x", {2, 2});
  EXPECT_THAT(context.tensor_shape("y"), ElementsAre(4, 2));
  context.set_tensor_address("x", second);
  context.set_tensor_address("y", third);
  context.enqueue(stream);
  stream.synchronize();
  EXPECT_THAT(contents(third), ElementsAre(4, 8, 2, 4, 2, 4, 1, 2));
}

TEST_P(OnEachDevice, WorkOutlivesItsContextItsEngineAndItsBuffers) {
  const DeviceBuffer output(16, device);
  {
    ExecutionContext context = doubler().create_context();
    context.set_input_shape("x", {1, 2});
    context.set_tensor_address("x", buffer_of({3, 4}));
    context.set_tensor_address("y", output);
    context.enqueue(Stream::default_stream(device));
  }
  EXPECT_THAT(contents(output), ElementsAre(6, 8, 3, 4));
}

TEST_P(OnEachDevice, WrongCallsAreRefusedAtOnce) {
  ExecutionContext context = doubler().create_context();
  const Stream stream(device);
  const DeviceBuffer buffer(8, device);
  EXPECT_TRUE(is_refused("inputs are missing: 'x'", [&] { context.enqueue(stream); }));
  EXPECT_TRUE(is_refused("no input or output 'z'", [&] { context.set_tensor_address("z", buffer); }));
  EXPECT_TRUE(is_refused("is null", [&] { context.set_tensor_address("x", nullptr); }));
  EXPECT_TRUE(is_refused("axis 1 must be 2", [&] { context.set_input_shape("x", {1, 3}); }));
  context.set_tensor_address("x", buffer);
  EXPECT_TRUE(is_refused("shape of input 'x' has not been set", [&] { context.enqueue(stream); }));
  context.set_input_shape("x", {1, 2});
  context.set_tensor_address("y", buffer);
  EXPECT_TRUE(is_refused("takes 16 bytes, but its buffer has only 8", [&] { context.enqueue(stream); }));
  EXPECT_TRUE(is_refused("cannot copy 9 bytes", [&] { buffer.copy_from_host(std::vector<std::byte>(9)); }));
}

TEST_P(OnEachDevice, AnOutputWhoseShapeDependsOnDataFillsPartOfABuffer) {
  Network network;
  network.mark_output(network.add_operator("NonZero", {network.add_input("x", DataType::kFloat32, {3})})[0], "y");
  ExecutionContext context = build(network).create_context();
  const Stream stream(device);
  const DeviceBuffer output(16, device);
  context.set_tensor_address("x", buffer_of({5, 0, 7}));
  context.set_tensor_address("y", output.data());
  EXPECT_TRUE(is_refused("needs a DeviceBuffer", [&] { context.enqueue(stream); }));
  context.set_tensor_address("y", output);
  context.enqueue(stream);
  stream.synchronize();
  EXPECT_THAT(context.tensor_shape("y"), ElementsAre(1, 2));
  EXPECT_THAT(contents<int64_t>(output), ElementsAre(0, 2));

  context.set_tensor_address("x", buffer_of({5, 6, 7}));
  EXPECT_TRUE(is_refused("takes 24 bytes, but its buffer has only 16", [&] {
    context.enqueue(stream);
    stream.synchronize();
  }));
  stream.synchronize();
}

TEST(Stream, HandsOnWhateverAKernelThrows) {
  struct Foreign {};
  const CustomOperator throwing{.name = "Throw",
                                .shape_rule = [](auto inputs, const auto&) { return std::vector{inputs[0]}; },
                                .kernel = [](auto, auto, const auto&) { throw Foreign(); }};
  Network network({throwing});
  network.mark_output(network.add_operator("Throw", {network.add_input("x", DataType::kFloat32, {})})[0]);
  ExecutionContext context = Runtime({.operators = {throwing}}).deserialize(Builder().build(network)).create_context();
  context.set_input("x", Tensor::scalar(0.0F));
  const Stream stream;
  context.enqueue(stream);
  EXPECT_THROW(stream.synchronize(), Foreign);
}

TEST(Stream, EnqueueReturnsBeforeTheRunHasEnded) {
  std::promise<void> go;
  const CustomOperator waiting{.name = "Wait",
                               .shape_rule = [](auto inputs, const auto&) { return std::vector{inputs[0]}; },
                               .kernel =
                                   [gate = go.get_future().share()](auto, std::span<Tensor> outputs, const auto&) {
                                     gate.wait();
                                     outputs[0].mutable_values<float>()[0] = 7;
                                   }};
  Network network({waiting});
  network.mark_output(network.add_operator("Wait", {network.add_input("x", DataType::kFloat32, {})})[0], "y");
  ExecutionContext context = Runtime({.operators = {waiting}}).deserialize(Builder().build(network)).create_context();
  context.set_input("x", Tensor::scalar(0.0F));
  context.enqueue();
  go.set_value();
  Stream::default_stream().synchronize();
  EXPECT_THAT(elements_of<float>(context.output("y").tensor()), ElementsAre(7));
}

}  // namespace
}  // namespace ferrule
