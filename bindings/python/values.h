// Python objects to Values and back. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>
#include <vector>

#include "ferrule/model_info.h"
#include "ferrule/value.h"

namespace ferrule::python {

/// Call once, before anything else here.
void import_numpy();

/// Reads the inputs of one run. Its tensors borrow the memory of arrays, which it keeps alive.
class InputReader {
 public:
  /// An array keeps its element type. Anything else, such as a nested list, is converted to the declared one.
  Value read(nanobind::handle object, const ValueSpec& declared);

 private:
  Tensor read_tensor(nanobind::handle object, DataType declared);

  std::vector<nanobind::object> arrays_;
};

/// An array that shares the tensor's memory, a list, a dict or None.
nanobind::object to_python(const Value& value);

/// Bytes that are not UTF-8 become lone surrogates, as in file names, so that no text is refused or altered.
nanobind::object to_str(std::string_view text);
/// The reverse of `to_str`. It also takes bytes.
std::string from_str(nanobind::handle text);

}  // namespace ferrule::python
