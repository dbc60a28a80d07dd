// Running a session, directly or through a Batcher. It is all in C++, to keep the overhead of a call low.
#include "ferrule/session.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>

#include <unordered_map>

#include "core/task_queue.h"
#include "dlpack.h"
#include "ferrule/batcher.h"
#include "interrupts.h"
#include "session/session_internals.h"
#include "tensor_casters.h"

namespace ferrule::python {
namespace {

nb::dict as_dict(nb::handle feed, std::string_view role) {
  if (nb::isinstance<nb::dict>(feed)) return nb::borrow<nb::dict>(feed);
  check(nb::hasattr(feed, "keys"), "{0}_feed must map the names of {0}s to their values", role);
  nb::dict entries;
  entries.update(feed);
  return entries;
}

nb::list to_list(const std::vector<Value>& values) {
  nb::list converted;
  for (const Value& value : values) converted.append(to_python(value));
  return converted;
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
    run_interruptibly(run_options_from(run_options), [&](const RunOptions& options) {
      results = SessionInternals::run_to_host(session_, inputs, outputs, options);
    });
    return to_list(results);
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

  /// Each output is mapped to an array or a tensor to fill, or to the name of a device. Results on a GPU stay there.
  nb::list run_bound(nb::handle output_feed, nb::handle input_feed, nb::handle run_options) const {
    InputReader reader;
    const NamedValues inputs = read_inputs(input_feed, reader);
    std::vector<SessionInternals::Delivery> outputs;
    const nb::dict entries = as_dict(output_feed, "output");
    for (const auto [name, place] : entries) {
      SessionInternals::Delivery& output = outputs.emplace_back(from_str(name));
      if (nb::isinstance<nb::str>(place)) {
        output.device = Device(from_str(place));
      } else {
        output.target = nb::isinstance<PythonTensor>(place) ? tensor_on_gpu(place) : writable_tensor(place);
      }
    }
    std::vector<Value> results;
    run_interruptibly(run_options_from(run_options), [&](const RunOptions& options) {
      results = SessionInternals::run(session_, inputs, outputs, options);
    });
    nb::list converted;
    for (const Value& value : results)
      converted.append(value.is_tensor() && !value.tensor().device().is_cpu() ? wrap(value.tensor())
                                                                              : to_python(value));
    return converted;
  }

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

 private:
  Session session_;
  std::unordered_map<std::string_view, const ValueSpec*> inputs_;
};

/// A request that has been submitted.
struct PythonRequest {
  nb::list outputs() const {
    if (error) std::rethrow_exception(error);
    return to_list(results);
  }

  std::atomic<bool> is_cancelled = false;
  std::vector<Value> results;
  std::exception_ptr error;
};

struct PythonBatcher {
  std::shared_ptr<PythonRequest> submit(nb::handle output_names, nb::handle input_feed, nb::handle run_options,
                                        nb::handle done) const {
    // The next batch must not wait for the GIL.
    static TaskQueue& deliveries = *new TaskQueue(1);
    const auto request = std::make_shared<PythonRequest>();
    InputReader reader;
    RunOptions options = run_options_from(run_options);
    options.should_stop = [request] { return request->is_cancelled.load(); };
    auto finish = [request, done = share(done)](std::vector<Value> results, std::exception_ptr error) mutable {
      request->results = std::move(results);
      request->error = std::move(error);
      deliveries.submit([request, done = std::move(done)] {
        const GilHeld locked;
        call_python(*done, nb::make_tuple(request));
      });
    };
    batcher.submit(session.read_inputs(input_feed, reader), names_from(output_names, "output_names"),
                   std::move(options), std::move(finish));
    return request;
  }

  Batcher batcher;
  PythonSession session{batcher.session().engine()};
};

void define_batcher(nb::module_& module) {
  nb::class_<BatcherUsage>(module, "BatcherUsage", "What a Batcher has to do, and what it has done.")
      .def_ro("waiting", &BatcherUsage::waiting, "The requests in the queue now.")
      .def_ro("requests", &BatcherUsage::requests, "Those that have been taken from it to be run.")
      .def_ro("batches", &BatcherUsage::batches, "The batches that they were taken in.")
      .def("__repr__", repr_with({"waiting", "requests", "batches"}));
  nb::class_<PythonRequest>(module, "Request")
      .def("outputs", &PythonRequest::outputs)
      .def("cancel", [](PythonRequest& self) { self.is_cancelled = true; });
  nb::class_<PythonBatcher>(module, "Batcher")
      .def("__init__",
           [](PythonBatcher* self, const std::filesystem::path& path, nb::handle options, nb::handle devices,
              int64_t max_batch_size, int64_t max_queue_size) {
             new (self) PythonBatcher{load_interruptibly([&, settings = options_from(options, devices)] {
               return Batcher(path, settings, {max_batch_size, max_queue_size});
             })};
           })
      .def_prop_ro("engine", [](const PythonBatcher& self) { return self.session.engine(); })
      .def_prop_ro("joins_requests", [](const PythonBatcher& self) { return self.batcher.joins_requests(); })
      .def_prop_ro("pads_requests", [](const PythonBatcher& self) { return self.batcher.pads_requests(); })
      .def("usage", [](const PythonBatcher& self) { return self.batcher.usage(); })
      .def("submit", &PythonBatcher::submit, "output_names"_a.none(), "input_feed"_a, "run_options"_a.none(), "done"_a);
}

}  // namespace

void define_session(nb::module_& module) {
  define_batcher(module);
  nb::class_<PythonSession>(module, "Session")
      .def(nb::init<Engine>())
      .def_prop_ro("engine", &PythonSession::engine)
      .def("run", &PythonSession::run, "output_names"_a.none(), "input_feed"_a, "run_options"_a.none())
      .def("run_bound", &PythonSession::run_bound, "output_feed"_a, "input_feed"_a, "run_options"_a.none())
      .def("run_into", &PythonSession::run_into, "output_feed"_a, "input_feed"_a, "run_options"_a.none());
}

}  // namespace ferrule::python
