// Builds a network in code, serializes it, loads it again, and runs it on device buffers.
//
//     tiny_network [DEVICE]
#include <ferrule/builder.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <vector>

namespace {

std::vector<std::byte> build_engine() {
  ferrule::Network network;
  const ferrule::NetworkTensor input = network.add_input("input", ferrule::DataType::kFloat32, {1, 3, 4, 4});
  network.mark_output(network.add_activation(input, ferrule::Activation::kRelu), "output");
  return ferrule::Builder().build(network, {.workspace_limit = 1 << 20});
}

void list_tensors(const ferrule::Engine& engine) {
  for (const ferrule::IoTensor& tensor : engine.io_tensors()) {
    std::cout << (tensor.direction == ferrule::IoTensor::Direction::kInput ? "in:  " : "out: ") << tensor.name << ' '
              << to_string(tensor.type) << ferrule::to_string(tensor.shape.value_or(ferrule::Shape())) << '\n';
  }
}

std::vector<float> run(const ferrule::Engine& engine, ferrule::Device device, const std::vector<float>& input) {
  const ferrule::DeviceBuffer input_buffer(input.size() * sizeof(float), device);
  const ferrule::DeviceBuffer output_buffer(input_buffer.size(), device);
  ferrule::ExecutionContext context = engine.create_context();
  context.set_tensor_address("input", input_buffer);
  context.set_tensor_address("output", output_buffer);

  std::vector<float> output(input.size());
  const ferrule::Stream stream(device);
  input_buffer.copy_from_host(std::as_bytes(std::span(input)), stream);
  context.enqueue(stream);
  output_buffer.copy_to_host(std::as_writable_bytes(std::span(output)), stream);
  stream.synchronize();
  return output;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const ferrule::Device device(argc > 1 ? argv[1] : "cpu");
    const ferrule::Runtime runtime({.providers = {std::string(device.name())}});
    const ferrule::Engine engine = runtime.deserialize(build_engine());
    list_tensors(engine);

    std::vector<float> input(48);
    std::iota(input.begin(), input.end(), -24.0F);
    const std::vector<float> output = run(engine, device, input);
    size_t right = 0;
    for (size_t i = 0; i < input.size(); ++i) right += output[i] == std::max(input[i], 0.0F) ? 1 : 0;
    std::cout << right << " of " << input.size() << " values are right.\n";
    return right == input.size() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
