// What the C interface's handles hold, and the guard at its boundary.
#pragma once

#include <atomic>
#include <span>

#include "core/check.h"
#include "core/function_ref.h"
#include "ferrule.h"
#include "ferrule/session.h"
#include "ferrule/value.h"

struct ferrule_value {
  ferrule::Value value;
};

struct ferrule_options {
  ferrule::Options options;
};

struct ferrule_cancellation {
  std::shared_ptr<std::atomic<bool>> is_set;  // Shared with the runs, which may outlive the handle.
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

inline RunOptions run_options_of(const ferrule_cancellation* cancellation) {
  RunOptions options;
  if (cancellation) options.should_stop = [is_set = cancellation->is_set] { return is_set->load(); };
  return options;
}

inline NamedValues feed_of(const char* const* names, const ferrule_value* const* inputs, size_t count) {
  NamedValues feed;
  feed.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const ferrule_value* const input = required(inputs, "inputs")[i];
    feed.emplace_back(required(required(names, "input_names")[i], "input_names"), input ? input->value : Value());
  }
  return feed;
}

/// As `ferrule_session_run`. The outputs that it makes are on these devices, or without any on the host.
void run(const ferrule_session& session, const NamedValues& inputs, std::span<const char* const> names,
         std::span<ferrule_value*> outputs, std::span<const Device> devices, const RunOptions& options);

}  // namespace ferrule::c
