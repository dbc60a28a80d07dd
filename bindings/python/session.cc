// Running a session is all here, since each call of it counts.
#include "ferrule/session.h"

#include <unordered_map>

#include "interrupts.h"

namespace ferrule::python {
namespace {

nb::dict as_dict(nb::handle feed, std::string_view role) {
  if (nb::isinstance<nb::dict>(feed)) return nb::borrow<nb::dict>(feed);
  check(nb::hasattr(feed, "keys"), "{0}_feed must map the names of {0}s to their values", role);
  nb::dict entries;
  entries.update(feed);
  return entries;
}

class PythonSession {
 public:
  explicit PythonSession(Engine engine) : session_(std::move(engine)) {
    for (const auto* specs : {&session_.inputs(), &session_.engine().overridable_initializers()}) {
      for (const ValueSpec& spec : *specs) inputs_[spec.name] = &spec;
    }
  }

  Engine engine() const { return session_.engine(); }

  nb::list run(nb::handle output_names, nb::handle input_feed, nb::handle run_options) const {
    InputReader reader;
    const NamedValues inputs = read_inputs(input_feed, reader);
    const std::vector<std::string> outputs = names_from(output_names, "output_names");
    std::vector<Value> results;
    run_interruptibly(run_options_from(run_options),
                      [&](const RunOptions& options) { results = session_.run(inputs, outputs, options); });
    nb::list converted;
    for (const Value& result : results) converted.append(to_python(result));
    return converted;
  }

  void run_into(nb::handle output_feed, nb::handle input_feed, nb::handle run_options) const {
    InputReader reader;
    const NamedValues inputs = read_inputs(input_feed, reader);
    NamedTensors outputs;
    const nb::dict entries = as_dict(output_feed, "output");
    for (const auto [name, array] : entries) outputs.emplace_back(from_str(name), writable_tensor(array));
    run_interruptibly(run_options_from(run_options),
                      [&](const RunOptions& options) { session_.run_into(inputs, outputs, options); });
  }

 private:
  NamedValues read_inputs(nb::handle feed, InputReader& reader) const {
    const nb::dict entries = as_dict(feed, "input");
    NamedValues inputs;
    inputs.reserve(entries.size());
    for (const auto [key, object] : entries) {
      std::string name = from_str(key);
      const auto declared = inputs_.find(name);
      // The engine refuses an unknown name, and lists the right ones.
      inputs.emplace_back(std::move(name),
                          declared == inputs_.end() ? Value() : reader.read_input(object, *declared->second));
    }
    return inputs;
  }

  Session session_;
  std::unordered_map<std::string_view, const ValueSpec*> inputs_;
};

}  // namespace

void define_session(nb::module_& module) {
  nb::class_<PythonSession>(module, "Session")
      .def(nb::init<Engine>())
      .def_prop_ro("engine", &PythonSession::engine)
      .def("run", &PythonSession::run, "output_names"_a.none(), "input_feed"_a, "run_options"_a.none())
      .def("run_into", &PythonSession::run_into, "output_feed"_a, "input_feed"_a, "run_options"_a.none());
}

}  // namespace ferrule::python
