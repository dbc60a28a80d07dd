// Network and NetworkTensor. They are called as in C++, with words in place of enumerations.
#include "ferrule/network.h"

#include <nanobind/operators.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "interrupts.h"

namespace ferrule::python {
namespace {

using OptionalTensor = std::optional<NetworkTensor>;

/// `words` are in the order of the enumeration.
template <class Kind>
Kind kind_named(std::string_view word, std::initializer_list<std::string_view> words) {
  const auto* const found = std::ranges::find(words, word);
  check(found != words.end(), "the kind is '{}', but must be one of: {}", word, join(words, ", "));
  return static_cast<Kind>(found - words.begin());
}

WindowOptions window_from(nb::handle strides, nb::handle padding, nb::handle dilations) {
  return {from_sizes(strides), from_sizes(padding), from_sizes(dilations)};
}

void define_tensor(nb::module_& module) {
  nb::class_<NetworkTensor>(module, "NetworkTensor", "A tensor of a Network that has not been computed.")
      .def_prop_rw(
          "name", [](const NetworkTensor& self) { return to_str(self.name()); },
          [](NetworkTensor& self, nb::handle name) { self.set_name(from_str(name)); },
          "It must be unique within the network.")
      .def_prop_ro(
          "dtype", [](const NetworkTensor& self) { return to_dtype(self.type()); }, "The type of the elements.")
      .def_prop_ro(
          "dims", [](const NetworkTensor& self) { return to_tuple(self.dims()); }, "A dynamic size is -1.")
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .attr("__hash__") = nb::none();
}

void define_layers(nb::class_<Network>& network) {
  const nb::tuple empty;
  network
      .def(
          "add_activation",
          [](Network& self, const NetworkTensor& x, std::string_view kind, std::optional<float> alpha) {
            return self.add_activation(x,
                                       kind_named<Activation>(kind, {"relu", "leaky_relu", "sigmoid", "tanh", "gelu",
                                                                     "silu", "elu", "softplus", "hard_swish"}),
                                       alpha);
          },
          "x"_a, "kind"_a, "alpha"_a = nb::none(),
          "`kind` is relu, leaky_relu, sigmoid, tanh, gelu, silu, elu, softplus or hard_swish. `alpha` is the slope of "
          "leaky_relu, or the factor of elu.")
      .def(
          "add_elementwise",
          [](Network& self, const NetworkTensor& a, const NetworkTensor& b, std::string_view kind) {
            return self.add_elementwise(
                a, b, kind_named<Elementwise>(kind, {"add", "subtract", "multiply", "divide", "power", "min", "max"}));
          },
          "a"_a, "b"_a, "kind"_a,
          "`kind` is add, subtract, multiply, divide, power, min or max. Both operands are broadcast.")
      .def(
          "add_convolution",
          [](Network& self, const NetworkTensor& x, const NetworkTensor& weights, const OptionalTensor& bias,
             nb::handle strides, nb::handle padding, nb::handle dilations, int64_t groups) {
            return self.add_convolution(x, weights, bias.value_or(NetworkTensor()),
                                        window_from(strides, padding, dilations), groups);
          },
          "x"_a, "weights"_a, "bias"_a = nb::none(), nb::kw_only(), "strides"_a = empty, "padding"_a = empty,
          "dilations"_a = empty, "groups"_a = 1,
          "`x` is [batch, channels, spatial axes...], and `weights` is [outputs, channels / groups, window...].")
      .def(
          "add_pooling",
          [](Network& self, const NetworkTensor& x, std::string_view kind, nb::handle size, nb::handle strides,
             nb::handle padding, nb::handle dilations) {
            return self.add_pooling(x, kind_named<Pooling>(kind, {"max", "average"}), from_sizes(size),
                                    window_from(strides, padding, dilations));
          },
          "x"_a, "kind"_a, "size"_a, nb::kw_only(), "strides"_a = empty, "padding"_a = empty, "dilations"_a = empty,
          "`kind` is max or average, and `size` is the window's.")
      .def("add_matrix_product", &Network::add_matrix_product, "a"_a, "b"_a, "Multiplies as NumPy's `matmul` does.")
      .def("add_softmax", &Network::add_softmax, "x"_a, "axis"_a = -1, "Turns scores into probabilities along an axis.")
      .def(
          "add_layer_normalization",
          [](Network& self, const NetworkTensor& x, const NetworkTensor& scale, const OptionalTensor& bias,
             int64_t axis, float epsilon) {
            return self.add_layer_normalization(x, scale, bias.value_or(NetworkTensor()), axis, epsilon);
          },
          "x"_a, "scale"_a, "bias"_a = nb::none(), nb::kw_only(), "axis"_a = -1, "epsilon"_a = 1e-5F,
          "Normalizes over the axes from `axis` on.")
      .def("add_batch_normalization", &Network::add_batch_normalization, "x"_a, "scale"_a, "bias"_a, "mean"_a,
           "variance"_a, nb::kw_only(), "epsilon"_a = 1e-5F, "Normalizes each channel by a fixed mean and variance.")
      .def(
          "add_reshape",
          [](Network& self, const NetworkTensor& x, nb::handle dims) { return self.add_reshape(x, from_sizes(dims)); },
          "x"_a, "dims"_a, "A 0 keeps the size of that axis, and one -1 takes what is left.")
      .def("add_concat", &Network::add_concat, "parts"_a, "axis"_a, "Joins tensors along an axis.")
      .def(
          "add_operator",
          [](Network& self, std::string_view op_type, const std::vector<OptionalTensor>& inputs, nb::handle attributes,
             size_t num_outputs) {
            std::vector<NetworkTensor> tensors(inputs.size());
            std::ranges::transform(inputs, tensors.begin(),
                                   [](const OptionalTensor& input) { return input.value_or(NetworkTensor()); });
            return self.add_operator(op_type, tensors,
                                     attributes.is_none() ? AttributeMap() : attributes_from(attributes), num_outputs);
          },
          "op_type"_a, "inputs"_a, "attributes"_a = nb::none(), "num_outputs"_a = 1,
          "Adds any operator, in the form of the newest opset. One of another domain is named as in "
          "com.microsoft.FusedConv.");
}

}  // namespace

void define_network(nb::module_& module) {
  define_tensor(module);
  const nb::tuple none;
  nb::class_<Network> network(module, "Network",
                              "A model that is built in code. A call that raises leaves it as it was.");
  network
      .def(
          "__init__", [](Network* self, nb::handle operators) { new (self) Network(operators_from(operators)); },
          "operators"_a = none)
      .def_static(
          "from_file",
          [](const std::filesystem::path& path, nb::handle operators) {
            return load_interruptibly(
                [&, custom = operators_from(operators)] { return Network::from_file(path, custom); });
          },
          "path"_a, "operators"_a = none,
          "Parses an ONNX or engine file, which must not be rewritten while the network lives.")
      .def_static(
          "from_bytes",
          [](const nb::bytes& model, nb::handle operators) {
            return load_interruptibly([bytes = bytes_of(model), custom = operators_from(operators)] {
              return Network::from_bytes(bytes, custom);
            });
          },
          "model"_a, "operators"_a = none, "Parses a copy of the bytes of an ONNX or engine file.")
      .def(
          "add_input",
          [](Network& self, nb::handle name, nb::handle dtype, nb::handle dims) {
            return self.add_input(from_str(name), from_dtype(dtype), from_sizes(dims));
          },
          "name"_a, "dtype"_a, "dims"_a, "Adds an input. A dynamic size is -1.")
      .def(
          "add_constant",
          [](Network& self, nb::handle value) {
            return self.add_constant(InputReader().read_tensor(value, DataType::kUndefined));
          },
          "value"_a, "Adds a copy of an array.")
      .def(
          "tensor", [](Network& self, nb::handle name) { return self.tensor(from_str(name)); }, "name"_a,
          "Any input, weight or result, by name.")
      .def(
          "mark_output",
          [](Network& self, const NetworkTensor& tensor, nb::handle name) { self.mark_output(tensor, from_str(name)); },
          "tensor"_a, "name"_a = "", "Makes a tensor an output. If `name` is not empty, the tensor is given it first.")
      .def("unmark_output", &Network::unmark_output, "tensor"_a, "Takes a tensor off the outputs.")
      .def_prop_ro("num_inputs", &Network::num_inputs, "How many inputs there are.")
      .def_prop_ro("num_outputs", &Network::num_outputs, "How many outputs there are.")
      .def("input", &Network::input, "index"_a, "The input at a position.")
      .def("output", &Network::output, "index"_a, "The output at a position.")
      .def(
          "set_metadata",
          [](Network& self, nb::handle key, nb::handle value) {
            self.metadata().custom[from_str(key)] = from_str(value);
          },
          "key"_a, "value"_a, "Sets an entry of the model's custom metadata.")
      .def("save", &Network::save, "path"_a, "opset"_a = nb::none(),
           "Writes an ONNX file. If that fails, the old file stays whole.");
  define_layers(network);
}

}  // namespace ferrule::python
