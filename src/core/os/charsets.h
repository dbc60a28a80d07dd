#pragma once

#include <string>
#include <string_view>

namespace ferrule::os {

/// Appends the bytes to `text` as UTF-8, as far as they are valid in the encoding, and drops those from `bytes`. So
/// something is left there if not all are valid. Returns false if the system has no such encoding.
bool append_as_utf8(std::string_view& bytes, const std::string& encoding, std::string& text);

}  // namespace ferrule::os
