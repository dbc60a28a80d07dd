// What the C interface's handles hold, and the guard at its boundary.
#pragma once

#include <span>

#include "core/check.h"
#include "core/function_ref.h"
#include "ferrule.h"
#include "ferrule/options.h"
#include "ferrule/value.h"

struct ferrule_value {
  ferrule::Value value;
};

struct ferrule_options {
  ferrule::Options options;
};

namespace ferrule::c {

/// Turns what `call` throws into an error.
ferrule_error* guarded(FunctionRef<void()> call) noexcept;

template <class T>
T* required(T* pointer, std::string_view name) {
  check(pointer != nullptr, "the argument '{}' is NULL", name);
  return pointer;
}

template <class T>
std::span<T> array_of(T* first, size_t count, std::string_view name) {
  return {count == 0 ? first : required(first, name), count};
}

/// Stores a new handle, which is made only once there is a place for it.
template <class Handle, class Make>
ferrule_error* create(Handle** result, const Make& make) {
  return guarded([&] {
    required(result, "result");
    *result = new Handle{make()};
  });
}

inline Options options_of(const ferrule_options* options) { return options ? options->options : Options(); }

}  // namespace ferrule::c
