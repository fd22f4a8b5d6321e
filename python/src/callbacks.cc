#include "callbacks.h"

#include <string>

#include "interpreter_exit.h"

namespace tensorkeep::python {
namespace {

std::string text_of_exception(nb::handle exception) {
  // An OSError with a number would otherwise start with "[Errno 5]".
  const nb::object cause = nb::getattr(exception, "strerror", nb::none());
  const nb::str text(cause.is_none() ? exception : nb::handle(cause));
  const nb::bytes encoded(text.attr("encode")("utf-8", "backslashreplace"));
  return {encoded.c_str(), encoded.size()};
}

}  // namespace

void rethrow_for_engine(const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) {
    throw;
  }
  const std::string message = text_of_exception(error.value());
  if (error.matches(PyExc_FileNotFoundError)) {
    throw NotFoundError(message);
  }
  if (error.matches(PyExc_NotImplementedError)) {
    throw UnsupportedError(message);
  }
  if (error.matches(PyExc_ValueError)) {
    throw InvalidArgumentError(message);
  }
  int error_number = 0;
  nb::try_cast(nb::getattr(error.value(), "errno", nb::none()), error_number);
  throw IoError(message, error_number);
}

HeldObject::~HeldObject() {
  if (nb::is_alive()) {
    const HeldGil gil;
    object_.reset();
  }
  object_.release();
}

void HeldObject::call_quietly(const char* method) const noexcept {
  if (nb::is_alive()) {
    const HeldGil gil;
    try {
      object_.attr(method)();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(object_);
    }
  }
}

}  // namespace tensorkeep::python
