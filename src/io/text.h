// Text as editors and spreadsheets save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

inline constexpr std::string_view kByteOrderMark = "\uFEFF";

bool is_utf8(std::string_view bytes);

/// Gives UTF-8 with "\n" for each line break. Takes UTF-8, UTF-16 and, failing those, Windows-1252.
std::string decode_text(std::string_view bytes);

/// Appends the UTF-8 form of a Unicode code point.
void append_utf8(std::string& text, char32_t code_point);

/// Without the spaces, tabs and non-breaking spaces at either end.
std::string_view trimmed(std::string_view text);

/// With A to Z in lower case.
std::string lowercase(std::string_view text);

/// The trimmed lines of a file that are not blank.
std::vector<std::string> nonblank_lines(std::string_view bytes);

}  // namespace ferrule
