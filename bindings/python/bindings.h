// The parts of ferrule._native, and what they share. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "core/check.h"
#include "ferrule/engine.h"
#include "gil.h"
#include "values.h"

namespace ferrule::python {

namespace nb = nanobind;
using namespace nb::literals;
using WithoutGil = nb::call_guard<GilReleased>;

/// Calls what may take long, or may wait for a thread that needs the GIL.
template <class Call>
auto without_gil(const Call& call) {
  const GilReleased unlocked;
  return call();
}

/// From a SessionOptions that the package has checked, and the names of devices.
Options options_from(nb::handle options, nb::handle providers);
/// From a Logger or None.
Logger logger_from(nb::handle logger);
/// From a callable or None.
std::function<void(double done)> progress_from(nb::handle callback);
/// From CustomOperators, and from the paths of libraries.
std::vector<CustomOperator> operators_from(nb::handle operators, const Logger& logger = {});
AttributeMap attributes_from(nb::handle attributes);
/// From a RunOptions or None.
RunOptions run_options_from(nb::handle options);
/// From a Stream, or None for the default one of `device`. The stream is made to hold `used` until it is synchronized.
Stream stream_from(nb::handle stream, Device device, nb::handle used = nb::none());

inline bool is_true(nb::handle object) {
  const int truth = PyObject_IsTrue(object.ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

inline std::span<const std::byte> bytes_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// A `__repr__` that shows these attributes, as a dataclass would.
inline auto repr_with(std::vector<const char*> attributes) {
  return [attributes = std::move(attributes)](nb::handle self) {
    nb::list fields;
    for (const char* name : attributes) fields.append(nb::str("{}={!r}").format(name, self.attr(name)));
    return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(fields));
  };
}

void define_options(nb::module_& module);
void define_streams(nb::module_& module);
void define_network(nb::module_& module);
void define_engine(nb::module_& module);
void define_loading(nb::module_& module);
void define_tuning(nb::module_& module);
void define_session(nb::module_& module);
void define_generator(nb::module_& module);
void define_tensors(nb::module_& module, nb::module_& eager);
void define_operations(nb::module_& eager);
void define_training(nb::module_& eager);

}  // namespace ferrule::python
