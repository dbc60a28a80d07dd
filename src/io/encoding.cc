#include "io/encoding.h"

#include <re2/re2.h>
#include <uchardet.h>
#include <utf8proc.h>

#include <algorithm>
#include <memory>

#include "core/check.h"
#include "core/os/charsets.h"
#include "io/text.h"

namespace ferrule {
namespace {

size_t utf8_prefix_length(std::string_view bytes) {
  size_t valid = 0;
  for (utf8proc_int32_t code_point = 0; valid < bytes.size();) {
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(&bytes[valid]),
                                         static_cast<utf8proc_ssize_t>(bytes.size() - valid), &code_point);
    if (length <= 0) break;
    valid += length;
  }
  return valid;
}

std::string with_plain_line_breaks(std::string text) {
  static const RE2& line_break = *new RE2("\r\n?", RE2::Latin1);
  RE2::GlobalReplace(&text, line_break, "\n");
  return text;
}

size_t line_after(std::string_view text) {
  return 1 + std::ranges::count(with_plain_line_breaks(std::string(text)), '\n');
}

// uchardet knows UTF-16 only by its mark, and takes short texts in UTF-8 or Windows-1252 for other Latin alphabets. So
// it is asked last, and believed only about other scripts, of which it must have seen a few letters.
std::string encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.find('\0') == 1) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0')) return "UTF-16BE";
  if (is_utf8(bytes)) return "UTF-8";
  constexpr size_t kSampleBytes = 64 << 10;
  const size_t line_start = bytes.rfind('\n', utf8_prefix_length(bytes)) + 1;
  const std::string_view sample = bytes.substr(line_start, kSampleBytes);
  const std::unique_ptr<uchardet, decltype(&uchardet_delete)> detector(uchardet_new(), uchardet_delete);
  if (uchardet_handle_data(detector.get(), sample.data(), sample.size()) != 0) throw std::bad_alloc();
  uchardet_data_end(detector.get());
  const std::string guess = uchardet_get_charset(detector.get());
  if (guess == "SHIFT_JIS") return "CP932";  // What Windows writes under that name.
  static const RE2& other_script =
      *new RE2("BIG5|EUC-.*|GB18030|UHC|KOI8-R|IBM8(55|66)|MAC-CYRILLIC|TIS-620|ISO-8859-([5-8]|11)|WINDOWS-125[1356]");
  constexpr int64_t kLeastEvidence = 8;
  const int64_t evidence = std::ranges::count_if(sample, [](char byte) { return (byte & 0x80) != 0; });
  return evidence >= kLeastEvidence && RE2::FullMatch(guess, other_script) ? guess : "WINDOWS-1252";
}

std::string to_utf8(std::string_view bytes, const std::string& encoding, std::string_view remedy) {
  std::string text;
  while (true) {
    check(os::append_as_utf8(bytes, encoding, text), "there is no encoding '{}'; `iconv --list` names them", encoding);
    if (bytes.empty()) return text;
    if (encoding != "WINDOWS-1252")
      fail(ErrorCode::kInvalidArgument, "line {} is not {} text; {}", line_after(text), encoding, remedy);
    // iconv leaves five bytes undefined, which Windows and browsers read as control characters.
    text += {'\xC2', bytes.front()};
    bytes.remove_prefix(1);
  }
}

}  // namespace

bool is_utf8(std::string_view bytes) { return utf8_prefix_length(bytes) == bytes.size(); }

std::string decode_text(std::string_view bytes, const TextOptions& options) {
  const std::string encoding = options.encoding.empty() ? encoding_of(bytes) : options.encoding;
  std::string text = with_plain_line_breaks(to_utf8(bytes, encoding, options.remedy));
  check(text.find('\0') == std::string::npos, "the file is not text");
  if (options.encoding.empty() && !encoding.starts_with("UTF")) {
    options.logger.log(Severity::kWarning,
                       format_text("line {} is not UTF-8, so the file is read as {}; if that is wrong, {}",
                                   line_after(bytes.substr(0, utf8_prefix_length(bytes))), encoding, options.remedy));
  }
  size_t marks = 0;
  while (std::string_view(text).substr(marks).starts_with(kByteOrderMark)) marks += kByteOrderMark.size();
  text.erase(0, marks);
  if (text.ends_with('\x1A')) text.pop_back();  // How DOS ends a file.
  return text;
}

}  // namespace ferrule
