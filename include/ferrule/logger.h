#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "ferrule/export.h"

namespace ferrule {

/// Numbered as ONNX Runtime's `log_severity_level`.
enum class Severity : uint8_t { kVerbose, kInfo, kWarning, kError, kFatal };

/// Passes messages of at least `threshold` to `sink`, or to standard error if there is none.
struct FERRULE_API Logger {
  Severity threshold = Severity::kWarning;
  std::function<void(Severity, std::string_view)> sink{};

  void log(Severity severity, std::string_view message) const;
};

}  // namespace ferrule
