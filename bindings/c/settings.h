// Options that are given as text, so that new ones need no new function.
#pragma once

#include <algorithm>
#include <span>

#include "core/check.h"
#include "core/parse.h"

namespace ferrule::c {

template <class T>
T count_in(std::string_view text) {
  if (const std::optional<T> count = parse_whole<T>(text); count && !text.starts_with('-')) return *count;
  fail(ErrorCode::kInvalidArgument, "expected a whole number of 0 or more, but got '{}'", text);
}

template <class T>
T choice_in(std::string_view text, std::initializer_list<std::string_view> choices) {
  const auto* const found = std::ranges::find(choices, text);
  check(found != choices.end(), "expected one of {}, but got '{}'", join(choices, ", "), text);
  return static_cast<T>(found - choices.begin());
}

inline std::pair<std::string_view, std::string_view> key_and_value_in(std::string_view text) {
  const size_t sign = text.find('=');
  check(sign != std::string_view::npos, "expected a key, '=' and a value, but got '{}'", text);
  return {text.substr(0, sign), text.substr(sign + 1)};
}

template <class Target>
struct Setting {
  std::string_view key;
  void (*apply)(Target&, std::string_view);
};

template <class Target>
void apply_setting(std::span<const Setting<Target>> known, std::string_view key, std::string_view value, Target& to) {
  const auto setting = std::ranges::find(known, key, &Setting<Target>::key);
  check(setting != known.end(), "there is no option '{}'; there are {}", key,
        join(known, ", ", [](const Setting<Target>& each) { return each.key; }));
  try {
    setting->apply(to, value);
  } catch (...) {
    rethrow_with_context(format_text("option '{}'", key));
  }
}

}  // namespace ferrule::c
