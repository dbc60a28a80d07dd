// The table of functions that ONNX Runtime's C interface consists of, filled from plain C++ lambdas.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "ferrule.h"
#include "slot_names.h"

namespace ferrule::ort {

/// Those of ONNX Runtime's error codes that we use.
enum Code : int { kFail = 1, kInvalidArgument = 2, kNoSuchFile = 3, kInvalidProtobuf = 7, kNotImplemented = 9 };

/// What slots throw, and what their callers are given.
struct Status : std::runtime_error {
  Status(int code, const std::string& message) : std::runtime_error(message), code(code) {}

  int code;
};

/// Call inside a catch block.
Status* current_status() noexcept;
/// Throws the error, if there is one, and releases it.
void succeed(ferrule_error* error);
void succeed(Status* status);

inline void require(bool condition, const char* message) {
  if (!condition) throw Status(kInvalidArgument, message);
}

template <class T>
T* not_null(T* pointer) {
  require(pointer != nullptr, "an argument that is needed is null");
  return pointer;
}

/// How an argument or a result of a lambda crosses the boundary.
template <class T>
struct InC {
  using Type = T;
  static T argument(T value) { return value; }
  static T result(T value) { return value; }
};

template <class T>
struct InC<T&> {
  using Type = T*;
  static T& argument(T* pointer) { return *not_null(pointer); }
};

template <class T>
struct InC<std::unique_ptr<T>> {
  using Type = T*;
  static T* result(std::unique_ptr<T> owner) { return owner.release(); }
};

template <>
struct InC<std::string_view> {
  using Type = const char*;
  static std::string_view argument(const char* text) { return not_null(text); }
};

/// Paths are in wide characters on Windows.
using PathCharacter = std::filesystem::path::value_type;

template <>
struct InC<const std::filesystem::path&> {
  using Type = const PathCharacter*;
  static std::filesystem::path argument(Type text) { return not_null(text); }
};

template <class Lambda, class Signature = decltype(&Lambda::operator())>
struct Guarded;

template <class Lambda, class... Args>
struct Guarded<Lambda, void (Lambda::*)(Args...) const> {
  static Status* call(typename InC<Args>::Type... arguments) noexcept {
    try {
      Lambda()(InC<Args>::argument(arguments)...);
      return nullptr;
    } catch (...) {
      return current_status();
    }
  }
};

template <class Lambda, class Result, class... Args>
  requires(!std::is_void_v<Result>)
struct Guarded<Lambda, Result (Lambda::*)(Args...) const> {
  static Status* call(typename InC<Args>::Type... arguments, typename InC<Result>::Type* result) noexcept {
    try {
      not_null(result);
      *result = InC<Result>::result(Lambda()(InC<Args>::argument(arguments)...));
      return nullptr;
    } catch (...) {
      return current_status();
    }
  }
};

class Table {
 public:
  using Function = void (*)();
  static constexpr uint32_t kNewestVersion = 32;
  static constexpr size_t kSize = std::ranges::count(kSlotNames, ' ');

  /// A slot's position, which is looked up when its use is compiled.
  struct Slot {
    consteval Slot(const char* name) {
      const std::string_view wanted = name;
      size_t start = 0;
      for (; kSlotNames.substr(start, kSlotNames.find(' ', start) - start) != wanted; ++position) {
        if ((start = kSlotNames.find(' ', start) + 1) == kSlotNames.size()) throw std::logic_error("no such slot");
      }
    }

    size_t position = 0;
  };

  /// Every slot says that it is not implemented.
  Table();

  /// The slot returns a status. A reference or a string_view among the lambda's arguments is a pointer that must not be
  /// null, and its result goes through one more pointer. The caller owns what was in a unique_ptr.
  template <class Lambda>
  void add(Slot slot, Lambda /*function*/) {
    add_as_it_is(slot, &Guarded<Lambda>::call);
  }
  template <class Result, class... Args>
  void add_as_it_is(Slot slot, Result (*function)(Args...)) {
    functions_[slot.position] = reinterpret_cast<Function>(function);
  }
  template <class T>
  void add_release(Slot slot) {
    add_as_it_is(slot, +[](T* object) { delete object; });
  }

  const void* functions() const { return functions_.data(); }

 private:
  std::array<Function, kSize> functions_{};
};

void add_memory_slots(Table& table);
void add_option_slots(Table& table);
void add_provider_slots(Table& table);
void add_type_slots(Table& table);
void add_value_slots(Table& table);
void add_session_slots(Table& table);
void add_run_slots(Table& table);
void add_device_slots(Table& table);
void add_operator_slots(Table& table);
void add_kernel_slots(Table& table);

struct ApiBase {
  const void* (*api)(uint32_t version);
  const char* (*version)();
};

const ApiBase& api_base();

}  // namespace ferrule::ort
