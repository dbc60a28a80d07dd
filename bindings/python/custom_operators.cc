// Operators that are written in Python or come from libraries, and the attributes of nodes.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "onnxruntime/operator_library.h"
#include "ops/kernel_tools.h"

namespace ferrule::python {
namespace {

/// Calls into Python from any thread. An exception becomes one of C++, with the traceback from there on as its text.
template <class Call>
auto with_gil(const Call& call) {
  const GilHeld locked;
  try {
    return call();
  } catch (const nb::python_error& error) {
    const nb::object lines =
        call_python(nb::module_::import_("traceback").attr("format_exception"), nb::make_tuple(error.value()));
    // Ctrl-C must not end as an error that a program may well catch.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    throw std::runtime_error(from_str(nb::str("").attr("join")(lines).attr("strip")()));
  }
}

nb::dict attributes_to_python(const AttributeMap& attributes) {
  const auto convert = []<class T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, Tensor>) {
      return python::to_python(value.clone());
    } else if constexpr (std::is_same_v<T, std::string>) {
      return to_str(value);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      nb::list strings;
      for (const std::string& text : value) strings.append(to_str(text));
      return strings;
    } else {
      return nb::cast(value);
    }
  };
  nb::dict result;
  for (const auto& [name, value] : attributes) result[to_str(name)] = std::visit(convert, value);
  return result;
}

std::vector<TensorType> call_shape_rule(nb::handle rule, std::span<const TensorType> inputs,
                                        const AttributeMap& attributes) {
  const nb::object make_type = nb::module_::import_("ferrule._operators").attr("TensorType");
  nb::list types;
  for (const auto& [type, shape] : inputs)
    types.append(type == DataType::kUndefined
                     ? nb::none()
                     : call_python(make_type, nb::make_tuple(to_dtype(type), to_tuple(shape))));
  std::vector<TensorType> outputs;
  for (const nb::handle output : call_python(rule, nb::make_tuple(types, attributes_to_python(attributes)))) {
    check(nb::isinstance<nb::tuple>(output) && nb::len(output) == 2,
          "its shape rule must return a list with a TensorType for each output");
    outputs.push_back({from_dtype(output[0]), from_sizes(output[1])});
  }
  return outputs;
}

// The function is given copies, since it may keep them.
void call_kernel(nb::handle kernel, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                 const AttributeMap& attributes) {
  nb::list arrays;
  for (const Tensor& input : inputs)
    arrays.append(input.type() == DataType::kUndefined ? nb::none() : python::to_python(input.clone()));
  const nb::object results = call_python(kernel, nb::make_tuple(arrays, attributes_to_python(attributes)));
  check((nb::isinstance<nb::list>(results) || nb::isinstance<nb::tuple>(results)) && nb::len(results) == outputs.size(),
        "its kernel must return a list of {} arrays", outputs.size());
  InputReader reader;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor& output = outputs[i];
    if (output.type() == DataType::kUndefined) continue;
    const Tensor result = reader.read_tensor(nb::object(results[i]), output.type());
    check(result.type() == output.type() && result.shape() == output.shape(),
          "its kernel returned {}{} for output {}, but its shape rule said {}{}", result.type(), result.shape(), i,
          output.type(), output.shape());
    if (output.type() != DataType::kString) {
      store(result, output);
      continue;
    }
    for (int64_t k = 0; k < output.size(); ++k) output.set_string(k, result.values<std::string_view>()[k]);
  }
}

}  // namespace

std::vector<CustomOperator> operators_from(nb::handle operators, const Logger& logger) {
  std::vector<CustomOperator> result;
  for (const nb::handle custom : operators) {
    if (nb::isinstance<nb::str>(custom)) {
      std::ranges::move(ort::load_operator_library(nb::cast<std::filesystem::path>(custom), logger),
                        std::back_inserter(result));
      continue;
    }
    const auto shape_rule = [rule = share(custom.attr("shape_rule"))](std::span<const TensorType> inputs,
                                                                      const AttributeMap& attributes) {
      return with_gil([&] { return call_shape_rule(*rule, inputs, attributes); });
    };
    const auto kernel = [function = share(custom.attr("kernel"))](
                            std::span<const Tensor> inputs, std::span<Tensor> outputs, const AttributeMap& attributes) {
      return with_gil([&] { return call_kernel(*function, inputs, outputs, attributes); });
    };
    result.push_back({from_str(custom.attr("domain")), from_str(custom.attr("name")), shape_rule, kernel});
  }
  return result;
}

AttributeMap attributes_from(nb::handle attributes) {
  const nb::module_ numbers = nb::module_::import_("numbers");  // NumPy's scalars count as these too.
  AttributeMap result;
  for (const auto [key, object] : nb::cast<nb::dict>(attributes)) {
    AttributeValue& value = result[from_str(key)];
    const auto holds = [&, given = object]<class T>(T candidate) {
      return nb::try_cast(given, candidate) && (value = std::move(candidate), true);
    };
    const bool is_list = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
    if (is_list) {
      check(holds(std::vector<int64_t>()) || holds(std::vector<double>()) || holds(std::vector<std::string>()),
            "attribute '{}' must be a list of integers, of floats or of strings", from_str(key));
    } else if (nb::isinstance<nb::str>(object)) {
      value = from_str(object);
    } else if (nb::isinstance(object, numbers.attr("Integral"))) {
      value = nb::cast<int64_t>(nb::int_(object));
    } else if (nb::isinstance(object, numbers.attr("Real"))) {
      value = nb::cast<double>(nb::float_(object));
    } else {
      value = InputReader(/*lasting=*/true).read_tensor(object, DataType::kUndefined);
    }
  }
  return result;
}

}  // namespace ferrule::python
