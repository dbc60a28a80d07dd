#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

namespace ferrule {

/// One argument of `format_text`: a number, a text, or anything with a `to_string`.
/// The type is erased here so that the formatting library is compiled once, not in every file.
struct FormatArgument {
  FormatArgument(std::string_view text);
  FormatArgument(const char* text);
  FormatArgument(const std::string& text);
  template <std::signed_integral T>
  FormatArgument(T number) : value(static_cast<int64_t>(number)) {}
  template <std::unsigned_integral T>
  FormatArgument(T number) : value(static_cast<uint64_t>(number)) {}
  FormatArgument(float number) : value(number) {}
  FormatArgument(double number) : value(number) {}
  template <class T>
    requires(!std::is_arithmetic_v<T>) && requires(const T& object) { to_string(object); }
  FormatArgument(const T& object) : FormatArgument(std::string_view(to_string(object))) {}
  ~FormatArgument();

  std::variant<int64_t, uint64_t, float, double, std::string> value;
};

std::string format_arguments(std::string_view pattern, std::initializer_list<FormatArgument> arguments);

/// Fills the `{}` fields of `pattern`, in the syntax of `std::format`.
template <class... Args>
std::string format_text(std::string_view pattern, const Args&... args) {
  return format_arguments(pattern, {FormatArgument(args)...});
}

/// Joins `text_of(item)` for each item.
template <class Range, class TextOf>
std::string join(const Range& items, std::string_view separator, TextOf text_of) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += text_of(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return format_text("{}", item); });
}

}  // namespace ferrule
