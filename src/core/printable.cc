#include "core/printable.h"

#include <utf8proc.h>

#include "core/format.h"

namespace ferrule {
namespace {

bool is_control(int32_t character) {
  const auto is_within = [&](int32_t first, int32_t last) { return character >= first && character <= last; };
  const bool breaks_or_reorders = is_within(0x2028, 0x202E) || is_within(0x2066, 0x2069);
  return is_within(0, 0x1F) || is_within(0x7F, 0x9F) || breaks_or_reorders;
}

std::string escaped(std::string_view text, bool keeps_layout) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
    const bool is_layout = character == '\n' || character == '\t';
    if (length <= 0) {
      result += format_text("\\x{:02x}", static_cast<uint8_t>(text[0]));
      length = 1;
    } else if (is_layout && !keeps_layout) {
      result += character == '\n' ? "\\n" : "\\t";
    } else if (!is_layout && is_control(character)) {
      result += format_text("\\u{:04x}", character);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return escaped(text, /*keeps_layout=*/false); }

std::string printable_lines(std::string_view text) { return escaped(text, /*keeps_layout=*/true); }

}  // namespace ferrule
