#pragma once

#include "generation/logit_source.h"
#include "generation/text.h"

namespace ferrule {

/// Transformers' beam search, with its default `early_stopping`. Returns up to `num_beams` texts, the best first.
std::vector<Completion> search_beams(const TextRules& rules, std::unique_ptr<LogitSource> source,
                                     const RunOptions& options);

}  // namespace ferrule
