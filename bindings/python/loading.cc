// The ways to an Engine, and the writing of engine files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include <istream>

#include "compiler/matmul_precision.h"
#include "ferrule/builder.h"
#include "ferrule/session_builder.h"
#include "interrupts.h"
#include "session/config_entries.h"

namespace ferrule::python {
namespace {

/// Reads from anything that has a `read` method. An exception ends the stream, and is kept.
class PythonReader final : public std::streambuf {
 public:
  explicit PythonReader(nb::handle file) : file_(file) {}

  void rethrow_error() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int_type underflow() override {
    constexpr size_t kPiece = 256 << 10;
    const GilHeld locked;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      const nb::object piece = call_python(file_.attr("read"), nb::make_tuple(kPiece));
      check(nb::isinstance<nb::bytes>(piece), "the stream must give bytes; open a file in binary mode");
      piece_ = from_str(piece);
    } catch (const std::exception&) {
      error_ = std::current_exception();
      piece_.clear();
    }
    setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
    return piece_.empty() ? traits_type::eof() : traits_type::to_int_type(piece_[0]);
  }

  nb::handle file_;
  std::string piece_;
  std::exception_ptr error_;
};

Engine load_stream(const SessionBuilder& builder, nb::handle file) {
  PythonReader reader(file);
  std::istream stream(&reader);
  try {
    Engine engine = load_interruptibly([&] { return builder.load(stream).engine(); });
    reader.rethrow_error();
    return engine;
  } catch (const Error&) {
    reader.rethrow_error();
    throw;
  }
}

Engine load_filtered(const SessionBuilder& builder, const std::filesystem::path& path, nb::handle filter) {
  const auto keeps = [filter](std::string_view name, const Shape& shape) {
    const GilHeld locked;
    return is_true(call_python(filter, nb::make_tuple(to_str(name), to_tuple(shape))));
  };
  return load_interruptibly([&] { return builder.load(path, keeps).engine(); });
}

BuilderConfig config_from(nb::handle config) {
  BuilderConfig result{.optimization = static_cast<Optimization>(nb::cast<int>(config.attr("_optimization")())),
                       .precision = is_true(config.attr("mixed_precision")) ? Precision::kMixed : Precision::kFull};
  check(nb::try_cast(config.attr("workspace_limit"), result.workspace_limit),
        "workspace_limit must be a number of bytes, or None");
  result.weights = static_cast<WeightCompression>(nb::cast<int>(config.attr("_weights")()));
  if (const nb::object name = config.attr("matmul_precision"); !name.is_none())
    result.matmul_precision = matmul_precision_named(from_str(nb::str(name)));
  result.providers = names_from(config.attr("_devices")(), "providers");
  for (const nb::handle sample : config.attr("samples")) {
    NamedValues& inputs = result.samples.emplace_back();
    for (const auto [name, array] : nb::cast<nb::dict>(sample))
      inputs.emplace_back(from_str(name), InputReader(/*lasting=*/true).read_tensor(array, DataType::kUndefined));
  }
  result.progress = progress_from(config.attr("progress"));
  return result;
}

}  // namespace

std::function<void(double done)> progress_from(nb::handle callback) {
  if (callback.is_none()) return nullptr;
  return [progress = share(callback)](double done) {
    const GilHeld locked;
    call_python(*progress, nb::make_tuple(done));
  };
}

void define_loading(nb::module_& module) {
  using Path = const std::filesystem::path&;
  nb::class_<SessionBuilder>(module, "Loader")
      .def("__init__",
           [](SessionBuilder* self, nb::handle options, nb::handle providers, const nb::dict& cuda_options) {
             Options settings = options_from(options, providers);
             std::map<std::string, std::string, std::less<>> entries;
             for (const auto [key, value] : cuda_options) entries[from_str(key)] = from_str(value);
             apply_cuda_options(settings, entries);
             new (self) SessionBuilder(std::move(settings));
           })
      .def("load_bytes",
           [](const SessionBuilder& self, const nb::bytes& model) {
             return load_interruptibly([&, bytes = bytes_of(model)] { return self.load(bytes).engine(); });
           })
      .def("load_file", [](const SessionBuilder& self,
                           Path path) { return load_interruptibly([&] { return self.load(path).engine(); }); })
      .def("load_mapped", [](const SessionBuilder& self,
                             Path path) { return load_interruptibly([&] { return self.load_mapped(path).engine(); }); })
      .def("load_network",
           [](const SessionBuilder& self, const Network& network) {
             return load_interruptibly([&] { return self.load(network).engine(); });
           })
      .def("load_stream", load_stream)
      .def("load_filtered", load_filtered);

  module.def("build", [](const Network& network, nb::handle config, nb::handle logger) {
    const std::vector<std::byte> file =
        load_interruptibly([&, settings = config_from(config), builder = Builder(logger_from(logger))] {
          return builder.build(network, settings);
        });
    return nb::bytes(file.data(), file.size());
  });
  module.def("build_to_file", [](const Network& network, Path path, nb::handle config, nb::handle logger) {
    load_interruptibly([&, settings = config_from(config), builder = Builder(logger_from(logger))] {
      builder.build_to_file(network, path, settings);
      return true;
    });
  });
}

}  // namespace ferrule::python
