// Bytes to text. iconv converts, and uchardet names the encoding of what is not Unicode.
#pragma once

#include <string>
#include <string_view>

#include "ferrule/logger.h"

namespace ferrule {

struct TextOptions {
  /// A name that iconv knows. If it is empty, the file tells.
  std::string encoding{};
  /// Is warned when the encoding had to be guessed.
  Logger logger{};
  /// What a message tells the user to do. A program with options names its own.
  std::string_view remedy = "save the file as UTF-8";
};

bool is_utf8(std::string_view bytes);

/// Gives UTF-8, without a byte order mark, and with "\n" for each line break.
std::string decode_text(std::string_view bytes, const TextOptions& options = {});

}  // namespace ferrule
