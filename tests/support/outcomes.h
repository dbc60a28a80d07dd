// What a call gave or threw, in forms that matchers print well.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "core/function_ref.h"
#include "ferrule/error.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// Succeeds if `action` throws an Error of this code whose message contains `text`.
inline testing::AssertionResult fails_with(ErrorCode code, std::string_view text, FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code && std::string_view(error.what()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "it threw code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it threw nothing";
}

inline testing::AssertionResult is_refused(std::string_view text, FunctionRef<void()> action) {
  return fails_with(ErrorCode::kInvalidArgument, text, action);
}

template <class T>
std::vector<T> elements_of(const Tensor& tensor) {
  const Tensor flat = tensor.contiguous();
  return {flat.values<T>().begin(), flat.values<T>().end()};
}

}  // namespace ferrule
