#include "ferrule/generator.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "interrupts.h"

namespace ferrule::python {
namespace {

struct PythonTokenStream {
  std::optional<GeneratedToken> next() {
    std::optional<GeneratedToken> token;
    run_interruptibly(options, [&](const RunOptions& stop) { token = stream.next_with_logprobs(stop); });
    return token;
  }

  TokenStream stream;
  RunOptions options;
};

NamedValues encoder_inputs_from(const Generator& generator, const nb::dict& feed) {
  return InputReader(/*lasting=*/true).read_feed(feed, generator.encoder_inputs());
}

// The function's exceptions pass through the library, and are raised again as they are.
void set_allowed_tokens(GenerationOptions& options, nb::handle function) {
  options.prefix_allowed_tokens_fn = [held = share(function)](size_t index, std::span<const int64_t> tokens) {
    const GilHeld locked;
    return nb::cast<std::vector<int64_t>>(
        call_python(*held, nb::make_tuple(index, std::vector(tokens.begin(), tokens.end()))));
  };
}

std::vector<Completion> complete(const Generator& generator, const std::vector<std::vector<int64_t>>& prompts,
                                 const GenerationOptions& options, const std::vector<nb::dict>& feeds,
                                 nb::handle run_options) {
  std::vector<NamedValues> encoder_inputs;
  encoder_inputs.reserve(feeds.size());
  for (const nb::dict& feed : feeds) encoder_inputs.push_back(encoder_inputs_from(generator, feed));
  std::vector<Completion> completions;
  run_interruptibly(run_options_from(run_options), [&](const RunOptions& stop) {
    completions = generator.complete(prompts, options, encoder_inputs, stop);
  });
  return completions;
}

void define_generation_values(nb::module_& module) {
  using Given = GenerationOptions;
  nb::class_<Given>(module, "GenerationOptions")
      .def(nb::init<>())
      .def_rw("max_new_tokens", &Given::max_new_tokens)
      .def_rw("temperature", &Given::temperature)
      .def_rw("top_k", &Given::top_k)
      .def_rw("top_p", &Given::top_p)
      .def_rw("seed", &Given::seed)
      .def_prop_rw(
          "stop_tokens", [](const Given& self) { return self.stop_tokens; },
          [](Given& self, const std::vector<int64_t>& tokens) { self.stop_tokens = tokens; })
      .def_rw("suppress_tokens", &Given::suppress_tokens)
      .def_rw("min_p", &Given::min_p)
      .def_rw("repetition_penalty", &Given::repetition_penalty)
      .def_rw("presence_penalty", &Given::presence_penalty)
      .def_rw("frequency_penalty", &Given::frequency_penalty)
      .def_rw("logit_bias", &Given::logit_bias)
      .def_rw("stop_sequences", &Given::stop_sequences)
      .def_rw("logprobs", &Given::logprobs)
      .def_rw("num_beams", &Given::num_beams)
      .def_rw("length_penalty", &Given::length_penalty)
      .def_rw("num_return_sequences", &Given::num_return_sequences)
      .def_rw("prompt_lookup_num_tokens", &Given::prompt_lookup_num_tokens)
      .def("set_allowed_tokens", set_allowed_tokens);
  nb::class_<GeneratedToken>(module, "GeneratedToken", "A token, with log-probabilities if `logprobs` asked for them.")
      .def_ro("id", &GeneratedToken::id, "The token's id.")
      .def_ro("logprob", &GeneratedToken::logprob, "Its log-probability, from before any penalty or temperature.")
      .def_ro("top_logprobs", &GeneratedToken::top_logprobs, "The likeliest tokens, each with its log-probability.")
      .def("__repr__", repr_with({"id", "logprob", "top_logprobs"}));
  nb::class_<Completion>(module, "Completion", "A text that has ended.")
      .def_ro("tokens", &Completion::tokens, "Its new tokens.")
      .def_ro("stop_token", &Completion::stop_token, "The token that ended it, or None if it ran out of room.")
      .def("__repr__", repr_with({"tokens", "stop_token"}));
  nb::class_<KvCacheUsage>(module, "KvCacheUsage", "The memory of a Generator's KV cache, and what that has done.")
      .def_ro("in_use", &KvCacheUsage::in_use, "The pages of live texts.")
      .def_ro("reserved", &KvCacheUsage::reserved, "With the pages of earlier texts, which prompts may reuse.")
      .def_ro("limit", &KvCacheUsage::limit, "The most bytes that it may hold.")
      .def_ro("reused_tokens", &KvCacheUsage::reused_tokens, "The tokens that were found in it, and not computed.")
      .def_ro("preemptions", &KvCacheUsage::preemptions, "How often a text has lost its pages to another.")
      .def("__repr__", repr_with({"in_use", "reserved", "limit", "reused_tokens", "preemptions"}));
}

}  // namespace

void define_generator(nb::module_& module) {
  define_generation_values(module);
  nb::class_<PythonTokenStream>(module, "TokenStream")
      .def("next", &PythonTokenStream::next)
      .def_prop_ro("stop_token", [](const PythonTokenStream& self) { return self.stream.stop_token(); });
  nb::class_<Generator>(module, "Generator")
      .def(
          "__init__",
          [](Generator* self, const std::filesystem::path& path, nb::handle options, nb::handle providers,
             std::optional<int64_t> max_length, std::optional<size_t> cache_limit, nb::handle cache_type) {
            const GeneratorOptions own{max_length, cache_limit,
                                       cache_type.is_none() ? std::nullopt : std::optional(from_dtype(cache_type))};
            new (self) Generator(load_interruptibly(
                [&, settings = options_from(options, providers)] { return Generator::load(path, settings, own); }));
          },
          "path"_a, "options"_a, "devices"_a, "max_length"_a.none(), "kv_cache_limit"_a.none(),
          "kv_cache_type"_a.none())
      .def_prop_ro("max_length", &Generator::max_length)
      .def_prop_ro("keeps_cache_in_place", &Generator::keeps_cache_in_place)
      .def_prop_ro("shares_steps", &Generator::shares_steps)
      .def("kv_cache_usage", &Generator::kv_cache_usage)
      .def("take_profile", &Generator::take_profile)
      .def(
          "stream",
          [](const Generator& self, const std::vector<int64_t>& prompt, const GenerationOptions& options,
             const nb::dict& feed, nb::handle run_options) {
            return PythonTokenStream{self.stream(prompt, options, encoder_inputs_from(self, feed)),
                                     run_options_from(run_options)};
          },
          "prompt"_a, "options"_a, "encoder_inputs"_a, "run_options"_a.none())
      .def("complete", complete, "prompts"_a, "options"_a, "encoder_inputs"_a, "run_options"_a.none());
}

}  // namespace ferrule::python
