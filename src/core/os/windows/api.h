#pragma once

// NOLINTBEGIN(readability-identifier-naming): these keep Windows' macros out of our names.
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#define NOGDI
// NOLINTEND(readability-identifier-naming)
#include <windows.h>

namespace ferrule::os {

inline int last_error() { return static_cast<int>(GetLastError()); }

}  // namespace ferrule::os
