// What exporters call the inputs and outputs of a decoder.
#pragma once

#include "generation/decoder.h"

namespace ferrule {

/// It chooses the branch of a merged decoder.
inline constexpr std::string_view kBranchInput = "use_cache_branch";

std::optional<Decoder::Role> role_of(std::string_view name);
/// What "past_key_values.0.key" and "present.0.key" have in common. Absent for other names.
std::optional<std::string_view> state_name(std::string_view name);
bool is_of_encoder(std::string_view name);

}  // namespace ferrule
