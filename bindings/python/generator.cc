#include "ferrule/generator.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "interrupts.h"

namespace ferrule::python {
namespace {

struct PythonTokenStream {
  std::optional<int64_t> next() {
    std::optional<int64_t> token;
    run_interruptibly(options, [&](const RunOptions& stop) { token = stream.next(stop); });
    return token;
  }

  TokenStream stream;
  RunOptions options;
};

NamedValues encoder_inputs_from(const Generator& generator, const nb::dict& feed) {
  const std::vector<ValueSpec> specs = generator.encoder_inputs();
  InputReader reader(/*lasting=*/true);
  NamedValues inputs;
  for (const auto [key, object] : feed) {
    const std::string name = from_str(key);
    const auto declared = std::ranges::find(specs, name, &ValueSpec::name);
    inputs.emplace_back(name, reader.read_input(object, declared == specs.end() ? ValueSpec{.name = name} : *declared));
  }
  return inputs;
}

PythonTokenStream start_stream(const Generator& generator, const std::vector<int64_t>& prompt,
                               std::optional<int64_t> max_new_tokens, std::optional<float> temperature,
                               std::optional<int64_t> top_k, std::optional<float> top_p, std::optional<uint64_t> seed,
                               std::optional<std::vector<int64_t>> stop_tokens, std::vector<int64_t> suppress_tokens,
                               const nb::dict& encoder_inputs, nb::handle run_options) {
  const GenerationOptions options{
      max_new_tokens, temperature, top_k, top_p, seed, std::move(stop_tokens), std::move(suppress_tokens)};
  return {generator.stream(prompt, options, encoder_inputs_from(generator, encoder_inputs)),
          run_options_from(run_options)};
}

}  // namespace

void define_generator(nb::module_& module) {
  nb::class_<PythonTokenStream>(module, "TokenStream")
      .def("next", &PythonTokenStream::next)
      .def_prop_ro("stop_token", [](const PythonTokenStream& self) { return self.stream.stop_token(); });
  nb::class_<Generator>(module, "Generator")
      .def(
          "__init__",
          [](Generator* self, const std::filesystem::path& path, nb::handle options, nb::handle providers,
             std::optional<int64_t> max_length) {
            new (self) Generator(load_interruptibly(
                [&, settings = options_from(options, providers)] { return Generator(path, settings, max_length); }));
          },
          "path"_a, "options"_a, "devices"_a, "max_length"_a.none())
      .def_prop_ro("max_length", &Generator::max_length)
      .def_prop_ro("keeps_cache_in_place", &Generator::keeps_cache_in_place)
      .def("take_profile", &Generator::take_profile)
      .def("stream", start_stream, "prompt"_a, "max_new_tokens"_a.none(), "temperature"_a.none(), "top_k"_a.none(),
           "top_p"_a.none(), "seed"_a.none(), "stop_tokens"_a.none(), "suppress_tokens"_a, "encoder_inputs"_a,
           "run_options"_a.none());
}

}  // namespace ferrule::python
