#include "generation/beam_search.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"

namespace ferrule {
namespace {

struct Beam {
  std::vector<int64_t> tokens;
  std::vector<GeneratedToken> made{};
  float score = 0;
  std::unique_ptr<LogitSource> source{};
};

struct Extension {
  float score;
  size_t beam;
  GeneratedToken token;
};

struct Finished {
  float score;
  Completion completion;
};

// The best `count` of all beams, the best first.
std::vector<Extension> best_extensions(const TextRules& rules, std::span<const Beam> beams, int64_t count,
                                       const RunOptions& options) {
  for (const Beam& beam : beams) beam.source->ask(beam.tokens);
  std::vector<Extension> extensions;
  for (size_t i = 0; i < beams.size(); ++i) {
    const std::vector<float> unprocessed = log_softmax_of(beams[i].source->wait(options));
    std::vector<float> scores = unprocessed;
    rules.processor.apply(beams[i].tokens, scores);
    const std::optional<int64_t>& logprobs = rules.options().logprobs;
    GeneratedToken token = logprobs ? scored_token(unprocessed, 0, *logprobs) : GeneratedToken();
    for (const auto& [id, score] : scored_token(scores, 0, count).top_logprobs) {
      token.id = id;
      if (logprobs) token.logprob = unprocessed[id];
      if (std::isfinite(score)) extensions.push_back({beams[i].score + score, i, token});
    }
  }
  std::ranges::stable_sort(extensions, std::greater(), &Extension::score);
  extensions.resize(std::min<size_t>(extensions.size(), count));
  return extensions;
}

}  // namespace

std::vector<Completion> search_beams(const TextRules& rules, std::unique_ptr<LogitSource> source,
                                     const RunOptions& options) {
  const int64_t width = rules.options().num_beams;
  // So many that enough go on, however many of them end.
  const int64_t candidates = width * std::max<int64_t>(2, 1 + std::ssize(rules.processor.stop_tokens()) +
                                                              std::ssize(rules.options().stop_sequences));
  std::vector<Beam> beams;
  beams.push_back({.tokens = rules.prompt, .source = std::move(source)});
  std::vector<Finished> finished;
  if (rules.max_new_tokens == 0) return std::vector<Completion>(width);
  for (int64_t length = 1; !beams.empty(); ++length) {
    const float divisor = std::pow(static_cast<float>(length), rules.options().length_penalty);
    std::vector<Beam> next;
    std::vector<const Beam*> heirs(beams.size());
    next.reserve(width);
    for (int64_t rank = 0; const Extension& extension : best_extensions(rules, beams, candidates, options)) {
      Beam& parent = beams[extension.beam];
      Beam child{parent.tokens, parent.made, extension.score};
      child.tokens.push_back(extension.token.id);
      child.made.push_back(extension.token);
      const int64_t stop_length = rules.stop_length(child.tokens);
      const bool is_among_best = rank++ < width;
      if (stop_length > 0 || length == rules.max_new_tokens) {
        child.made.resize(child.made.size() - stop_length);
        if (is_among_best)
          finished.push_back({child.score / divisor,
                              {child.made, stop_length > 0 ? std::optional(extension.token.id) : std::nullopt}});
      } else if (std::ssize(next) < width) {
        const Beam*& heir = heirs[extension.beam];
        child.source = heir ? heir->source->fork() : std::move(parent.source);
        heir = &next.emplace_back(std::move(child));
      }
    }
    beams = std::move(next);
    std::ranges::stable_sort(finished, std::greater(), &Finished::score);
    finished.resize(std::min<size_t>(finished.size(), width));
    if (std::ssize(finished) == width && !beams.empty() && beams.front().score / divisor <= finished.back().score)
      break;
  }
  check(!finished.empty(), "no token can be chosen");
  std::vector<Completion> completions;
  completions.reserve(finished.size());
  for (Finished& each : finished) completions.push_back(std::move(each.completion));
  return completions;
}

}  // namespace ferrule
