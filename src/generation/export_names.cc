#include "generation/export_names.h"

#include <map>

namespace ferrule {

std::optional<Decoder::Role> role_of(std::string_view name) {
  using Role = Decoder::Role;
  static const auto& kRoles = *new std::map<std::string_view, Role>{{"input_ids", Role::kTokens},
                                                                    {"decoder_input_ids", Role::kTokens},
                                                                    {"attention_mask", Role::kMask},
                                                                    {"decoder_attention_mask", Role::kMask},
                                                                    {"position_ids", Role::kPositions},
                                                                    {"cache_position", Role::kPositions},
                                                                    {"num_logits_to_keep", Role::kLogitsToKeep},
                                                                    {"encoder_hidden_states", Role::kEncoderStates},
                                                                    {"encoder_attention_mask", Role::kEncoderMask}};
  const auto found = kRoles.find(name);
  return found == kRoles.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string_view> state_name(std::string_view name) {
  for (const std::string_view prefix : {"past_key_values", "present_key_values", "past", "present"}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return std::nullopt;
}

bool is_of_encoder(std::string_view name) {
  return name.find("encoder") != std::string::npos || name.find("cross") != std::string::npos;
}

}  // namespace ferrule
