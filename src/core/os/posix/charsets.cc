#include "core/os/charsets.h"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "core/scope_exit.h"

namespace ferrule::os {

bool append_as_utf8(std::string_view& bytes, const std::string& encoding, std::string& text) {
  auto* const converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) return false;
  const ScopeExit close([&] { iconv_close(converter); });
  char* input = const_cast<char*>(bytes.data());
  size_t unread = bytes.size();
  for (bool goes_on = true; goes_on;) {
    std::array<char, 16 << 10> piece;
    char* output = piece.data();
    size_t room = piece.size();
    const bool flushes = unread == 0;
    const bool is_valid =
        iconv(converter, flushes ? nullptr : &input, &unread, &output, &room) != SIZE_MAX || errno == E2BIG;
    text.append(piece.data(), output);
    goes_on = is_valid && !flushes;
  }
  bytes.remove_prefix(bytes.size() - unread);
  return true;
}

}  // namespace ferrule::os
