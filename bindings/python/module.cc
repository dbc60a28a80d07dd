// ferrule._native: what the Python package needs from the engine. `run` is all here, since each call of it counts.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>

#include <unordered_map>

#include "core/check.h"
#include "ferrule/session.h"
#include "ferrule/version.h"
#include "values.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

const char* exception_name(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return "InvalidArgumentError";
    case ErrorCode::kInvalidModel: return "InvalidModelError";
    case ErrorCode::kUnsupported: return "UnsupportedError";
    case ErrorCode::kFile: return "FileError";
    case ErrorCode::kOutOfMemory: return "OutOfMemoryError";
    default: return "Error";
  }
}

void translate_exception(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("ferrule._errors").attr(exception_name(error.code()));
    const std::string_view message = error.what();
    PyErr_SetObject(type.ptr(), nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace")).ptr());
  }
}

Options options_of(int threads, int optimization, int severity) {
  return {.threads = threads,
          .optimization = static_cast<Optimization>(optimization),
          .logger = {.threshold = static_cast<Severity>(severity)}};
}

nb::object to_python(const Dimension& dimension) {
  if (dimension.size != Dimension::kDynamic) return nb::int_(dimension.size);
  return dimension.name.empty() ? nb::none() : to_str(dimension.name);
}

nb::list describe(const std::vector<ValueSpec>& specs) {
  nb::list described;
  for (const ValueSpec& spec : specs) {
    nb::list shape;
    for (const Dimension& dimension : spec.shape.value_or(std::vector<Dimension>())) shape.append(to_python(dimension));
    described.append(nb::make_tuple(to_str(spec.name), to_str(spec.type_name()), shape));
  }
  return described;
}

nb::dict describe(const ModelMetadata& metadata) {
  nb::dict custom;
  for (const auto& [key, value] : metadata.custom) custom[to_str(key)] = to_str(value);
  nb::dict described;
  described["producer_name"] = to_str(metadata.producer_name);
  described["graph_name"] = to_str(metadata.graph_name);
  described["graph_description"] = to_str(metadata.graph_description);
  described["domain"] = to_str(metadata.domain);
  described["description"] = to_str(metadata.description);
  described["version"] = metadata.version;
  described["custom_metadata_map"] = custom;
  return described;
}

class PythonSession {
 public:
  explicit PythonSession(Engine engine) : session_(std::move(engine)) {
    for (const auto* specs : {&session_.inputs(), &session_.engine().overridable_initializers()}) {
      for (const ValueSpec& spec : *specs) inputs_[spec.name] = &spec;
    }
  }

  const Engine& engine() const { return session_.engine(); }

  nb::list run(nb::handle output_names, nb::handle input_feed) const {
    InputReader reader;
    const NamedValues inputs = read_inputs(input_feed, reader);
    const std::vector<std::string> outputs = read_names(output_names);
    std::vector<Value> results;
    {
      const nb::gil_scoped_release unlocked;
      results = session_.run(inputs, outputs);
    }
    nb::list converted;
    for (const Value& result : results) converted.append(python::to_python(result));
    return converted;
  }

 private:
  static std::vector<std::string> read_names(nb::handle names) {
    std::vector<std::string> result;
    if (names.is_none()) return result;
    check(!nb::isinstance<nb::str>(names), "output_names must be a list of names, or None for all outputs");
    for (const nb::handle name : names) result.push_back(from_str(name));
    return result;
  }

  static nb::dict as_dict(nb::handle feed) {
    if (nb::isinstance<nb::dict>(feed)) return nb::borrow<nb::dict>(feed);
    check(nb::hasattr(feed, "keys"), "input_feed must map the names of inputs to their values");
    nb::dict entries;
    entries.update(feed);
    return entries;
  }

  NamedValues read_inputs(nb::handle feed, InputReader& reader) const {
    const nb::dict entries = as_dict(feed);
    NamedValues inputs;
    inputs.reserve(entries.size());
    for (const auto [key, object] : entries) {
      std::string name = from_str(key);
      Value value = read_input(name, object, reader);
      inputs.emplace_back(std::move(name), std::move(value));
    }
    return inputs;
  }

  Value read_input(const std::string& name, nb::handle object, InputReader& reader) const {
    const auto declared = inputs_.find(name);
    if (declared == inputs_.end()) return {};  // The engine refuses the name, and lists the right ones.
    try {
      return reader.read(object, *declared->second);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError) && !error.matches(PyExc_OverflowError)) {
        throw;
      }
      fail(ErrorCode::kInvalidArgument, "input '{}': {}", name, from_str(nb::str(error.value())));
    } catch (...) {
      rethrow_with_context(format_text("input '{}'", name));
    }
  }

  Session session_;
  std::unordered_map<std::string_view, const ValueSpec*> inputs_;
};

void construct_from_bytes(PythonSession* self, const nb::bytes& model, int threads, int optimization, int severity) {
  const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
  const nb::gil_scoped_release unlocked;
  new (self) PythonSession(Engine::from_bytes(bytes, options_of(threads, optimization, severity)));
}

void construct_from_file(PythonSession* self, const std::filesystem::path& path, int threads, int optimization,
                         int severity) {
  const nb::gil_scoped_release unlocked;
  new (self) PythonSession(Engine::from_file(path, options_of(threads, optimization, severity)));
}

void define_module(nb::module_& module) {
  import_numpy();
  // Sessions that are alive at exit are no fault of the user's.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_exception);
  module.attr("version") = to_str(version());

  nb::class_<PythonSession>(module, "Session")
      .def("__init__", construct_from_bytes)
      .def("__init__", construct_from_file)
      .def("run", &PythonSession::run, "output_names"_a.none(), "input_feed"_a,
           "Computes the outputs named, or all of them for None, from a mapping of input names to values.")
      .def("_inputs", [](const PythonSession& self) { return describe(self.engine().inputs()); })
      .def("_outputs", [](const PythonSession& self) { return describe(self.engine().outputs()); })
      .def("_initializers",
           [](const PythonSession& self) { return describe(self.engine().overridable_initializers()); })
      .def("_metadata", [](const PythonSession& self) { return describe(self.engine().metadata()); });
}

}  // namespace
}  // namespace ferrule::python

NB_MODULE(_native, module) { ferrule::python::define_module(module); }
