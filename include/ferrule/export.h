#pragma once

/// Marks what the shared library exports. Everything else in it is hidden.
#if !defined(_WIN32)
#define FERRULE_API __attribute__((visibility("default")))
#elif defined(FERRULE_EXPORTS)
#define FERRULE_API __declspec(dllexport)
#else
#define FERRULE_API
#endif
