#pragma once

#include <stdexcept>
#include <string_view>

namespace tensorkeep {

/// The base of every exception that tensorkeep raises. Branch on the type, never on the wording.
///
/// A message is safe to print: control characters other than line breaks are escaped, and a URL loses its user
/// information and its query, where credentials travel.
class Error : public std::runtime_error {
 public:
  explicit Error(std::string_view message);
};

/// A checkpoint, one of its files or a tensor is not there.
class NotFoundError : public Error {
 public:
  using Error::Error;
};

/// Stored bytes are damaged, cut short or contradict each other.
class CorruptError : public Error {
 public:
  using Error::Error;
};

/// What is stored is sound, but differs in dtype or shape from what the caller expects.
class MismatchError : public Error {
 public:
  using Error::Error;
};

/// The call is wrong in itself, or would overwrite what must be kept.
class InvalidArgumentError : public Error {
 public:
  using Error::Error;
};

/// The request is well formed, but past a stated limit or beyond what the format can express.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// Storage failed or refused.
class IoError : public Error {
 public:
  explicit IoError(std::string_view message, int error_number = 0) : Error(message), error_number_(error_number) {}

  /// The `errno` behind the failure, or 0 if there is none.
  int error_number() const noexcept { return error_number_; }

 private:
  int error_number_;
};

}  // namespace tensorkeep
