#include <nanobind/stl/filesystem.h>

#include "interrupts.h"
#include "network/network_state.h"
#include "tuning/tune.h"

namespace ferrule::python {
namespace {

nb::tuple to_arguments(const tuning::TuneReport& report) {
  nb::dict variants;
  for (const auto& [name, seconds, weight_bytes, error] : report.variants)
    variants[to_str(name)] = nb::make_tuple(seconds, weight_bytes, error);
  nb::dict layers;
  for (const auto& [name, arithmetic] : report.layers) layers[to_str(name)] = to_str(arithmetic);
  return nb::make_tuple(variants, layers, to_str(to_string(report)));
}

}  // namespace

void define_tuning(nb::module_& module) {
  module.def(
      "tune",
      [](const Network& network, const nb::list& feeds, const std::filesystem::path& path, double max_error,
         nb::handle options, nb::handle progress) {
        InputReader reader(/*lasting=*/true);
        std::vector<NamedValues> samples;
        for (const nb::handle feed : feeds)
          samples.push_back(reader.read_feed(nb::cast<nb::dict>(feed), NetworkState::of(network).model.inputs));
        const tuning::TuneConfig config{max_error, path, options_from(options, nb::tuple()), progress_from(progress)};
        return to_arguments(load_interruptibly([&] { return tuning::tune(network, samples, config); }));
      },
      "network"_a, "samples"_a, "path"_a, "max_error"_a, "options"_a, "progress"_a.none());
}

}  // namespace ferrule::python
