#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace ferrule {

/// A number, whatever the locale. Absent unless all of `text` is one that `T` can hold.
template <class T>
std::optional<T> parse_whole(std::string_view text) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace ferrule
