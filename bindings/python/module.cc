// ferrule._native: what the Python package needs from the engine.
#include "bindings.h"
#include "core/data_type.h"
#include "core/task_queue.h"
#include "ferrule/version.h"

namespace ferrule::python {
namespace {

const char* exception_name(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return "InvalidArgumentError";
    case ErrorCode::kInvalidModel: return "InvalidModelError";
    case ErrorCode::kUnsupported: return "UnsupportedError";
    case ErrorCode::kFile: return "FileError";
    case ErrorCode::kOutOfMemory: return "OutOfMemoryError";
    case ErrorCode::kCancelled: return "CancelledError";
    case ErrorCode::kOverloaded: return "OverloadedError";
    default: return "Error";
  }
}

void translate_exception(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("ferrule._errors").attr(exception_name(error.code()));
    PyErr_SetString(type.ptr(), error.what());
  }
}

void define_module(nb::module_& module) {
  import_numpy();
  // Sessions that are alive at exit are no fault of the user's.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_exception);
  module.attr("version") = to_str(version());
  module.def("most_async_runs", most_async_runs);
  module.def("dtype_of_code", [](int64_t code) { return to_dtype(data_type_from_code(code)); });
  module.def("describe_dtype", [](nb::handle dtype) {
    const DataType type = from_dtype(dtype);
    return nb::make_tuple(static_cast<int>(type), to_str(to_string(type)));
  });
  define_options(module);
  define_streams(module);
  define_network(module);
  define_engine(module);
  define_loading(module);
  define_tuning(module);
  define_session(module);
  define_generator(module);
  nb::module_ eager = module.def_submodule("eager");
  define_tensors(module, eager);
  define_operations(eager);
  define_training(eager);
}

}  // namespace
}  // namespace ferrule::python

NB_MODULE(_native, module) { ferrule::python::define_module(module); }
