// Text from models and users' files, made safe to show on a terminal or in a log.
#pragma once

#include <string>
#include <string_view>

namespace ferrule {

/// One line of valid UTF-8. Characters that steer a terminal or reorder text are spelled as in JSON, such as `\n` and
/// `\u001b`, and bytes that are not UTF-8 as `\xff`. Doing it again changes nothing.
std::string printable(std::string_view text);

/// The same, but line breaks and tabs stay.
std::string printable_lines(std::string_view text);

}  // namespace ferrule
