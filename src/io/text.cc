#include "io/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/check.h"
#include "io/little_endian.h"

namespace ferrule {
namespace {

std::string from_utf16(std::string_view bytes, std::endian order) {
  check(bytes.size() % 2 == 0, "the UTF-16 text is cut short");
  const auto unit = [&](size_t at) { return static_cast<char32_t>(number_in(bytes.substr(at, 2), order)); };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code_point = unit(at);
    if (code_point >= 0xD800 && code_point < 0xDC00 && at + 2 < bytes.size()) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    append_utf8(text, code_point);
  }
  return text;
}

std::string from_windows_1252(std::string_view bytes) {
  // Only these 32 bytes differ from the code points of the same numbers.
  constexpr std::u16string_view kFrom0x80 = u"€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008DŽ\u008F\u0090‘’“”•–—˜™š›œ\u009DžŸ";
  static_assert(kFrom0x80.size() == 32);
  std::string text;
  for (const unsigned char byte : bytes) append_utf8(text, byte >= 0x80 && byte < 0xA0 ? kFrom0x80[byte - 0x80] : byte);
  return text;
}

std::string to_utf8(std::string_view bytes) {
  const bool has_two_bytes = bytes.size() >= 2;
  if (bytes.starts_with("\xFF\xFE") || (has_two_bytes && bytes[1] == '\0'))
    return from_utf16(bytes, std::endian::little);
  if (bytes.starts_with("\xFE\xFF") || (has_two_bytes && bytes[0] == '\0')) return from_utf16(bytes, std::endian::big);
  return is_utf8(bytes) ? std::string(bytes) : from_windows_1252(bytes);
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    utf8proc_int32_t code_point = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &code_point);
    if (length <= 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

std::string decode_text(std::string_view bytes) {
  const std::string utf8 = to_utf8(bytes);
  check(utf8.find('\0') == std::string::npos, "the file is not text");
  std::string_view rest = utf8;
  while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  if (rest.ends_with('\x1A')) rest.remove_suffix(1);  // How DOS ends a file.
  std::string text;
  text.reserve(rest.size());
  for (size_t i = 0; i < rest.size(); ++i) {
    if (rest.substr(i, 2) != "\r\n") text += rest[i] == '\r' ? '\n' : rest[i];
  }
  return text;
}

std::string_view trimmed(std::string_view text) {
  static constexpr std::array<std::string_view, 3> kSpaces{" ", "\t", "\u00A0"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::vector<std::string> nonblank_lines(std::string_view bytes) {
  const std::string text = decode_text(bytes);
  std::vector<std::string> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
    if (!line.empty()) lines.emplace_back(line);
    start = end + 1;
  }
  return lines;
}

}  // namespace ferrule
