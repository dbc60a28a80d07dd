#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "ferrule/export.h"

namespace ferrule {

enum class ErrorCode : uint8_t {
  kInvalidArgument = 1,  ///< The call, or the data given to it, is wrong.
  kInvalidModel,         ///< The model is damaged or breaks the ONNX specification.
  kUnsupported,          ///< The request is valid, but Ferrule cannot serve it.
  kFile,                 ///< A file cannot be opened, read or written.
  kOutOfMemory,
  kCancelled,
  kInternal,    ///< A bug in Ferrule.
  kOverloaded,  ///< A queue is full. The same call may succeed later.
};

/// The one exception type of the library. `what()` names the cause and, where there is one, the remedy.
class FERRULE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace ferrule
