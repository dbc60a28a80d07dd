#include <new>
#include <string>

#include "core/printable.h"
#include "handles.h"

struct ferrule_error {
  int code;
  std::string message;
};

namespace {

static_assert(FERRULE_INTERNAL == static_cast<int>(ferrule::ErrorCode::kInternal));

// Its message is short enough to need no allocation, and it is never destroyed.
ferrule_error* out_of_memory() noexcept {
  alignas(ferrule_error) static std::byte memory[sizeof(ferrule_error)];
  static auto* const error = new (memory) ferrule_error{FERRULE_OUT_OF_MEMORY, "out of memory"};
  return error;
}

ferrule_error* make_error(int code, const char* message) noexcept {
  try {
    return new ferrule_error{code, ferrule::printable_lines(message)};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

}  // namespace

ferrule_error* ferrule::c::guarded(FunctionRef<void()> call) noexcept {
  try {
    call();
    return nullptr;
  } catch (const Error& error) {
    return make_error(static_cast<int>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& error) {
    return make_error(FERRULE_INTERNAL, error.what());
  } catch (...) {
    return make_error(FERRULE_INTERNAL, "a callback has thrown an exception");
  }
}

int ferrule_error_code(const ferrule_error* error) { return error ? error->code : 0; }

const char* ferrule_error_message(const ferrule_error* error) { return error ? error->message.c_str() : ""; }

void ferrule_error_release(ferrule_error* error) {
  if (error != out_of_memory()) delete error;
}
