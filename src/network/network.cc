// A network's inputs, outputs and names, and its files. Its typed layers are in network_layers.cc.
#include <algorithm>

#include "engine_file/engine_reader.h"
#include "network/network_state.h"
#include "onnx/writer.h"
#include "ops/custom.h"
#include "ops/inference.h"

namespace ferrule {

Edge& NetworkTensor::edge() const {
  check(edge_ != nullptr, "the tensor belongs to no network");
  return *edge_;
}

const std::string& NetworkTensor::name() const { return edge().name; }

void NetworkTensor::set_name(const std::string& name) const {
  Edge& own = edge();
  network_->rename(own, name);
}

DataType NetworkTensor::type() const { return edge().info.type; }

Shape NetworkTensor::dims() const { return edge().info.sizes(name()); }

Network::Network(std::vector<CustomOperator> operators) : state_(std::make_shared<NetworkState>()) {
  state_->operators = std::move(operators);
}

Network Network::from_file(const std::filesystem::path& path, std::vector<CustomOperator> operators) {
  Network network(std::move(operators));
  onnx::ByteSource source(path);
  network.state_->adopt(read_model_file(source, {.operators = network.state_->operators}).model);
  return network;
}

Network Network::from_bytes(std::span<const std::byte> bytes, std::vector<CustomOperator> operators) {
  Network network(std::move(operators));
  const auto copy = std::make_shared<std::string>(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  onnx::ByteSource source(FileContents{*copy, copy});
  network.state_->adopt(read_model_file(source, {.operators = network.state_->operators}).model);
  return network;
}

Edge* Network::edge_of(const NetworkTensor& tensor) const {
  check(!tensor.edge_ || tensor.network_ == state_, "the tensor '{}' belongs to another network",
        tensor.edge_ ? tensor.name() : "");
  return tensor.edge_;
}

NetworkTensor Network::add_input(const std::string& name, DataType type, const Shape& dims) {
  NetworkState& state = NetworkState::of(*this);
  state.require_unused(name);
  check(element_size(type) > 0, "input '{}' needs an element type", name);
  std::vector<Dimension> shape;
  for (const int64_t size : dims) {
    check(size >= Dimension::kDynamic, "input '{}' has the sizes {}, but only -1 may be negative", name, dims);
    shape.push_back({size});
  }
  const ValueSpec spec{.name = name, .type = type, .shape = shape};
  Edge* const edge = state.inputs.emplace_back(state.model.graph.add_input({}, ValueInfo::of(spec)));
  state.rename(*edge, name);
  state.model.inputs.push_back(spec);
  return {state_, edge};
}

NetworkTensor Network::add_constant(const Tensor& value) {
  NetworkState& state = NetworkState::of(*this);
  Edge* const edge = state.model.graph.add_constant(Constant::of(value.to(Device()).clone()));
  state.rename(*edge, state.new_name("constant"));
  return {state_, edge};
}

std::vector<NetworkTensor> Network::add_operator(std::string_view op_type, const std::vector<NetworkTensor>& inputs,
                                                 const AttributeMap& attributes, size_t num_outputs) {
  check(num_outputs > 0, "a node needs an output");
  Operation operation = operation_named(op_type, attributes);
  if (operation.is("Constant")) return {add_constant(operation.attributes.tensor("value"))};
  std::vector<Edge*> operands(inputs.size());
  std::ranges::transform(inputs, operands.begin(), [&](const NetworkTensor& tensor) { return edge_of(tensor); });
  while (!operands.empty() && operands.back() == nullptr) operands.pop_back();
  std::vector<NetworkTensor> results;
  for (Edge* edge : NetworkState::of(*this).add_node(std::move(operation), operands, num_outputs))
    results.push_back({state_, edge});
  return results;
}

NetworkTensor Network::tensor(std::string_view name) const {
  const auto& named = NetworkState::of(*this).named;
  const auto found = named.find(name);
  check(found != named.end(), "the network has no tensor '{}'", name);
  return {state_, found->second};
}

void Network::mark_output(const NetworkTensor& tensor, const std::string& name) {
  Model& model = NetworkState::of(*this).model;
  edge_of(tensor);
  Edge& edge = tensor.edge();
  if (!name.empty()) tensor.set_name(name);
  if (edge.is_graph_output()) return;
  model.graph.add_output(&edge);
  model.outputs.push_back(spec_of(edge.info, edge.name));
}

void Network::unmark_output(const NetworkTensor& tensor) {
  Model& model = NetworkState::of(*this).model;
  std::vector<Edge*> outputs = model.graph.outputs();
  const auto found = std::ranges::find(outputs, edge_of(tensor));
  check(found != outputs.end(), "the tensor '{}' is not an output", tensor.name());
  model.outputs.erase(model.outputs.begin() + (found - outputs.begin()));
  outputs.erase(found);
  model.graph.set_outputs(outputs);
}

size_t Network::num_inputs() const { return NetworkState::of(*this).inputs.size(); }

size_t Network::num_outputs() const { return NetworkState::of(*this).model.outputs.size(); }

NetworkTensor Network::input(size_t index) const {
  check(index < num_inputs(), "there is no input {}: the network has {}", index, num_inputs());
  return {state_, state_->inputs[index]};
}

NetworkTensor Network::output(size_t index) const {
  check(index < num_outputs(), "there is no output {}: the network has {}", index, num_outputs());
  return {state_, state_->model.graph.outputs()[index]};
}

ModelMetadata& Network::metadata() { return NetworkState::of(*this).model.metadata; }

void Network::save(const std::filesystem::path& path, std::optional<int64_t> opset) const {
  Model model = NetworkState::of(*this).snapshot();
  infer_shapes(model.graph);
  onnx::write_model(model, path, {.opset = opset});
}

}  // namespace ferrule
