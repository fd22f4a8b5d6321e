#include "c_api/boundary.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

#include "core/limits.h"
#include "platform/fork.h"
#include "platform/signals.h"
#include "tensorkeep/error.h"

struct tk_error {
  std::int32_t kind = TK_ERROR_OTHER;
  /// Null only in the error for want of memory, which must exist without any.
  char* message = nullptr;
};

namespace tensorkeep::c_api {
namespace {

constinit tk_error out_of_memory{TK_ERROR_OUT_OF_MEMORY};

struct WarningHandler {
  void (*call)(const char*, void*) = nullptr;
  void* context = nullptr;
};

constinit Mutex warning_handler_mutex;
constinit WarningHandler warning_handler;

tk_error* new_error(std::int32_t kind, const char* message) noexcept {
  auto* error = new (std::nothrow) tk_error{kind, strdup(message)};
  if (error != nullptr && error->message != nullptr) {
    return error;
  }
  tk_error_free(error);
  return &out_of_memory;
}

void pass_warning_on(const std::string& message) {
  std::unique_lock lock(warning_handler_mutex);
  const WarningHandler handler = warning_handler;
  lock.unlock();
  if (handler.call != nullptr) {
    handler.call(message.c_str(), handler.context);
  } else {
    without_write_signals([&] { std::fprintf(stderr, "tensorkeep: warning: %s\n", message.c_str()); });
  }
}

}  // namespace

tk_error* current_error() noexcept {
  try {
    throw;
  } catch (const NotFoundError& error) {
    return new_error(TK_ERROR_NOT_FOUND, error.what());
  } catch (const CorruptError& error) {
    return new_error(TK_ERROR_CORRUPT, error.what());
  } catch (const MismatchError& error) {
    return new_error(TK_ERROR_MISMATCH, error.what());
  } catch (const InvalidArgumentError& error) {
    return new_error(TK_ERROR_INVALID_ARGUMENT, error.what());
  } catch (const UnsupportedError& error) {
    return new_error(TK_ERROR_UNSUPPORTED, error.what());
  } catch (const IoError& error) {
    return new_error(TK_ERROR_IO, error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return new_error(TK_ERROR_OTHER, error.what());
  } catch (...) {
    return new_error(TK_ERROR_OTHER, "an unknown exception was thrown");
  }
}

void require_given(const void* pointer, std::string_view argument) {
  if (pointer == nullptr) {
    throw InvalidArgumentError(fmt::format("the argument '{}' is NULL", argument));
  }
}

Shape given_shape(const std::int64_t* sizes, std::size_t rank, std::string_view argument) {
  if (rank > limits::kRank) {
    throw UnsupportedError(fmt::format("a rank of {} is past the limit of {}", rank, limits::kRank));
  }
  const std::span<const std::int64_t> shape = given_array(sizes, rank, argument);
  return {shape.begin(), shape.end()};
}

IoOptions host_io() { return {.warn = pass_warning_on}; }

}  // namespace tensorkeep::c_api

using namespace tensorkeep;
using namespace tensorkeep::c_api;

extern "C" {

int32_t tk_error_kind(const tk_error* error) { return error != nullptr ? error->kind : 0; }

const char* tk_error_message(const tk_error* error) {
  return error == &out_of_memory ? "there is not enough memory" : error != nullptr ? error->message : nullptr;
}

void tk_error_free(tk_error* error) {
  if (error != nullptr && error != &out_of_memory) {
    tk_string_free(error->message);
    delete error;
  }
}

void tk_string_free(char* text) { std::free(text); }

void tk_set_warning_handler(void (*handler)(const char* message, void* context), void* context) {
  const std::lock_guard lock(warning_handler_mutex);
  warning_handler = {handler, context};
}

}  // extern "C"
