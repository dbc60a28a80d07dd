#include "core/check.h"

#include <new>

#include "core/printable.h"

namespace ferrule {

void throw_error(ErrorCode code, std::string_view pattern, std::initializer_list<FormatArgument> arguments) {
  throw Error(code, printable_lines(format_arguments(pattern, arguments)));
}

void rethrow_with_context(std::string_view context) {
  try {
    throw;
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", context, error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::kOutOfMemory, "{}: out of memory", context);
  } catch (const std::length_error&) {
    fail(ErrorCode::kOutOfMemory, "{}: a size is too large to allocate", context);
  } catch (const std::exception& error) {
    fail(ErrorCode::kInternal, "{}: {}", context, error.what());
  }
}

void rethrow_recoded(const Error& error, ErrorCode from, ErrorCode to) {
  throw Error(error.code() == from ? to : error.code(), error.what());
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  check(!__builtin_add_overflow(a, b, &sum), "the size {} + {} overflows 64 bits", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  check(!__builtin_mul_overflow(a, b, &product), "the size {} x {} overflows 64 bits", a, b);
  return product;
}

}  // namespace ferrule
