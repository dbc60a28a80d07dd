// How tensors pass to and from Python. They arrive as any subclass of _native.Tensor, or as None if undefined, and
// leave as the package's Tensor.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ferrule/operations.h"

namespace ferrule::python {

struct PythonTensor {
  Tensor tensor;
};

nb::object wrap(Tensor tensor);
/// From one that takes a list of tensors and returns one. It must outlive the result.
TensorFunction function_from(nb::handle function);

/// Lets each argument of a function be None, and be given only by position.
template <class Result, class... Args>
void define(nb::module_& module, const char* name, Result (*function)(Args...)) {
  module.def(name, function, (static_cast<void>(sizeof(std::remove_reference_t<Args>*)), nb::arg().none())...);
}

}  // namespace ferrule::python

namespace nanobind::detail {

template <>
struct type_caster<ferrule::Tensor> {
  NB_TYPE_CASTER(ferrule::Tensor, const_name("Tensor"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    ferrule::python::PythonTensor* held = nullptr;
    if (!try_cast(source, held, /*convert=*/false) && !source.is_none()) return false;
    value = held ? held->tensor : ferrule::Tensor();
    return true;
  }

  static handle from_cpp(ferrule::Tensor tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      return ferrule::python::wrap(std::move(tensor)).release();
    } catch (python_error& error) {
      error.restore();
      return {};
    }
  }
};

// The names of a model's weights need not be UTF-8, which the usual caster of strings demands.
template <>
struct type_caster<std::pair<std::string, ferrule::Tensor>> {
  using NamedTensor = std::pair<std::string, ferrule::Tensor>;
  NB_TYPE_CASTER(NamedTensor, const_name("tuple[str, Tensor]"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    std::pair<object, ferrule::Tensor> parts;
    if (!try_cast(source, parts)) return false;
    try {
      value = {ferrule::python::from_str(parts.first), std::move(parts.second)};
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static handle from_cpp(const NamedTensor& named, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      return make_tuple(ferrule::python::to_str(named.first), ferrule::python::wrap(named.second)).release();
    } catch (python_error& error) {
      error.restore();
      return {};
    }
  }
};

template <>
struct type_caster<ferrule::Shape> {
  NB_TYPE_CASTER(ferrule::Shape, const_name("int | Sequence[int] | None"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    int64_t size = 0;
    if (source.is_none()) return true;
    if (!isinstance<nanobind::tuple>(source) && !isinstance<list>(source))
      return try_cast(source, size) && (value = {size}, true);
    for (const handle item : source) {
      if (!try_cast(item, size)) return false;
      value.push_back(size);
    }
    return true;
  }
};

}  // namespace nanobind::detail
