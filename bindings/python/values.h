// Python objects to Values and back. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>
#include <vector>

#include "ferrule/model_info.h"
#include "ferrule/session.h"
#include "ferrule/value.h"

namespace ferrule::python {

/// Call once, before anything else here.
void import_numpy();

/// A reference that any thread may drop, with or without the GIL.
using SharedObject = std::shared_ptr<nanobind::object>;
SharedObject share(nanobind::handle object);

/// Reads the inputs of one run. Its tensors borrow the memory of arrays, which it keeps alive.
class InputReader {
 public:
  /// With `lasting`, the tensors keep the arrays alive themselves.
  explicit InputReader(bool lasting = false) : lasting_(lasting) {}

  /// An array keeps its element type. Anything else, such as a nested list, is converted to the declared one.
  Value read(nanobind::handle object, const ValueSpec& declared);

  /// The same, with the input's name in any error. Here alone, a tensor on the GPU stays there.
  Value read_input(nanobind::handle object, const ValueSpec& declared);
  /// Each entry as `read_input` does. A name that `specs` lack is left for the run to refuse.
  NamedValues read_feed(const nanobind::dict& feed, const std::vector<ValueSpec>& specs);
  Tensor read_tensor(nanobind::handle object, DataType declared);

 private:
  bool lasting_;
  std::vector<nanobind::object> arrays_;
};

/// The memory of a writable, C-contiguous array of numbers, which the tensor keeps alive.
Tensor writable_tensor(nanobind::handle array);

/// To a NumPy dtype, or None for kUndefined, and from anything that NumPy takes for one.
nanobind::object to_dtype(DataType type);
DataType from_dtype(nanobind::handle dtype);
nanobind::tuple to_tuple(const Shape& shape);
/// None becomes -1.
Shape from_sizes(nanobind::handle sizes);

/// An array that shares the tensor's memory, a list, a dict or None.
nanobind::object to_python(const Value& value);

/// Bytes that are not UTF-8 become lone surrogates, as in file names, so that no text is refused or altered.
nanobind::object to_str(std::string_view text);
/// The reverse of `to_str`. It also takes bytes.
std::string from_str(nanobind::handle text);
/// From any iterable of them, or None for none. `argument` is what an error calls it.
std::vector<std::string> names_from(nanobind::handle names, std::string_view argument);

}  // namespace ferrule::python
