#include "core/errors.h"

#include <fmt/core.h>

#include <cstdio>

#include "core/text.h"

namespace tensorkeep {
namespace {

std::string safe_message(std::string_view message) {
  const std::string text = without_credentials(message);
  std::string safe;
  std::string_view rest = text;
  for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; rest.remove_prefix(end + 1)) {
    safe += printable(rest.substr(0, end)) + '\n';
  }
  return safe + printable(rest);
}

template <typename Kind>
void throw_if_kind(const Error& error, std::string_view message) {
  if (dynamic_cast<const Kind*>(&error) != nullptr) {
    throw Kind(message);
  }
}

}  // namespace

Error::Error(std::string_view message) : std::runtime_error(safe_message(message)) {}

void rethrow_as(const Error& error, std::string_view message) {
  throw_if_kind<NotFoundError>(error, message);
  throw_if_kind<CorruptError>(error, message);
  throw_if_kind<MismatchError>(error, message);
  throw_if_kind<InvalidArgumentError>(error, message);
  throw_if_kind<UnsupportedError>(error, message);
  if (const auto* io_error = dynamic_cast<const IoError*>(&error)) {
    throw IoError(message, io_error->error_number());
  }
  throw Error(message);
}

void warn(const IoOptions& io, std::string_view message) {
  if (io.warn) {
    io.warn(safe_message(message));
  } else {
    fmt::print(stderr, "tensorkeep: warning: {}\n", safe_message(message));
  }
}

}  // namespace tensorkeep
