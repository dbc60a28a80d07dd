#pragma once

#include <string_view>

#include "core/format.h"
#include "ferrule/error.h"

namespace ferrule {

[[noreturn]] void throw_error(ErrorCode code, std::string_view pattern,
                              std::initializer_list<FormatArgument> arguments);

/// Throws an Error with a formatted message, which is safe to print whatever names it quotes.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, std::string_view pattern, const Args&... args) {
  throw_error(code, pattern, {FormatArgument(args)...});
}

/// Throws kInvalidArgument unless `condition` holds. Nothing is formatted or allocated when it does.
template <class... Args>
void check(bool condition, std::string_view pattern, const Args&... args) {
  if (!condition) [[unlikely]] {
    fail(ErrorCode::kInvalidArgument, pattern, args...);
  }
}

/// Call inside a catch block: throws the current exception again as an Error whose message starts with `context`.
[[noreturn]] void rethrow_with_context(std::string_view context);
/// Throws the error again, with the code `to` if it has `from`. A check cannot know whether a caller or a model is at
/// fault.
[[noreturn]] void rethrow_recoded(const Error& error, ErrorCode from, ErrorCode to);

/// Arithmetic on sizes, which come from untrusted files. Both throw on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

}  // namespace ferrule
