#include "core/os/charsets.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <cstring>

#include "core/os/windows/api.h"
#include "core/parse.h"

namespace ferrule::os {
namespace {

constexpr UINT kUtf16 = 1200;
constexpr UINT kUtf16BigEndian = 1201;

// Windows numbers the encodings that others name. 0 stands for none.
UINT code_page_of(std::string name) {
  using Named = std::pair<std::string_view, UINT>;
  constexpr auto kNames = std::to_array<Named>(
      {{"UTF8", CP_UTF8},    {"UTF16", kUtf16},      {"UTF16LE", kUtf16}, {"UTF16BE", kUtf16BigEndian},
       {"ASCII", 20127},     {"LATIN1", 28591},      {"SHIFTJIS", 932},   {"EUCJP", 20932},
       {"GBK", 936},         {"GB2312", 936},        {"GB18030", 54936},  {"BIG5", 950},
       {"EUCKR", 949},       {"UHC", 949},           {"KOI8R", 20866},    {"KOI8U", 21866},
       {"MACINTOSH", 10000}, {"MACCYRILLIC", 10007}, {"TIS620", 874},     {"ISO885911", 874}});
  constexpr auto kFamilies = std::to_array<Named>({{"CP", 0}, {"WINDOWS", 0}, {"IBM", 0}, {"ISO8859", 28590}});
  std::erase_if(name, [](char letter) { return letter == '-' || letter == '_'; });
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (const auto found = std::ranges::find(kNames, name, &Named::first); found != kNames.end()) return found->second;
  for (const auto& [prefix, base] : kFamilies) {
    const auto number = name.starts_with(prefix) ? parse_whole<UINT>(name.substr(prefix.size())) : std::nullopt;
    if (number && IsValidCodePage(base + *number)) return base + *number;
  }
  return 0;
}

std::wstring widened(std::string_view bytes, UINT code_page) {
  std::wstring wide(bytes.size(), L'\0');
  const int size = static_cast<int>(bytes.size());
  if (code_page == kUtf16 || code_page == kUtf16BigEndian) {
    wide.resize(bytes.size() / 2);
    std::memcpy(wide.data(), bytes.data(), wide.size() * 2);
    if (code_page == kUtf16BigEndian) std::ranges::transform(wide, wide.begin(), _byteswap_ushort);
  } else {
    wide.resize(MultiByteToWideChar(code_page, MB_ERR_INVALID_CHARS, bytes.data(), size, wide.data(), size));
  }
  return wide;
}

// Windows converts all or nothing.
bool append_whole(std::string_view bytes, UINT code_page, std::string& text) {
  if (bytes.size() % 2 != 0 && (code_page == kUtf16 || code_page == kUtf16BigEndian)) return false;
  const std::wstring wide = widened(bytes, code_page);
  const auto narrow = [&](char* target, int room) {
    return WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide.data(), static_cast<int>(wide.size()), target, room,
                               nullptr, nullptr);
  };
  const int length = narrow(nullptr, 0);
  text.resize(text.size() + length);
  return length > 0 && narrow(&text[text.size() - length], length) > 0;
}

}  // namespace

// A piece that is refused may just end within a character, so it is tried shorter and shorter.
bool append_as_utf8(std::string_view& bytes, const std::string& encoding, std::string& text) {
  constexpr size_t kPieceBytes = 1 << 10;
  const UINT code_page = code_page_of(encoding);
  if (code_page == 0) return false;
  while (!bytes.empty()) {
    size_t length = std::min(bytes.size(), kPieceBytes);
    while (length > 0 && !append_whole(bytes.substr(0, length), code_page, text)) --length;
    if (length == 0) break;
    bytes.remove_prefix(length);
  }
  return true;
}

}  // namespace ferrule::os
