#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkeep/c_api.h"
#include "tensorkeep/options.h"
#include "tensorkeep/slice.h"

/// What every function of the C interface needs where C meets C++. Those functions are defined outside any
/// namespace, since within one GCC forgets that their declarations export them.
namespace tensorkeep::c_api {

/// The exception that is being handled, as an error for the caller.
tk_error* current_error() noexcept;

/// Runs `action`, and returns whatever it throws as an error.
template <typename Action>
tk_error* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

/// Throws an InvalidArgumentError that names `argument` if `pointer` is null.
void require_given(const void* pointer, std::string_view argument);

template <typename T>
T* given(T* pointer, std::string_view argument) {
  require_given(pointer, argument);
  return pointer;
}

/// The caller's array, which may be null only if it is empty.
template <typename T>
std::span<T> given_array(T* first, std::size_t count, std::string_view argument) {
  return {count == 0 ? first : given(first, argument), count};
}

/// Where a pointer is to be returned. It is cleared first, so that a failure leaves it null.
template <typename T>
T*& cleared_result(T** result, std::string_view argument) {
  return *given(result, argument) = nullptr;
}

/// Throws UnsupportedError for a rank past the limit.
Shape given_shape(const std::int64_t* sizes, std::size_t rank, std::string_view argument);

/// Options whose warnings go to the handler of tk_set_warning_handler.
IoOptions host_io();

}  // namespace tensorkeep::c_api
