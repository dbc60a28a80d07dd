#include "ferrule/logger.h"

#include <array>
#include <cstdio>

#include "core/format.h"
#include "core/printable.h"

namespace ferrule {

void Logger::log(Severity severity, std::string_view message) const {
  if (severity < threshold) return;
  const std::string text = printable(message);
  if (sink) return sink(severity, text);
  static constexpr std::array kNames{"verbose", "info", "warning", "error", "fatal"};
  const std::string line = format_text("ferrule: {}: {}\n", kNames.at(static_cast<size_t>(severity)), text);
  std::fputs(line.c_str(), stderr);
}

}  // namespace ferrule
