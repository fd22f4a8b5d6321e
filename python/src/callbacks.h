#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "interpreter_exit.h"
#include "tensorkeep/error.h"

/// For C++ interfaces that are implemented in Python, and that the engine calls from any thread without the GIL.
namespace tensorkeep::python {

namespace nb = nanobind;

/// Throws the Error that stands for a Python exception, so that the engine treats it like one of its own. What is not
/// an `Exception`, such as KeyboardInterrupt, is thrown on as it is. Call it from a handler, with the GIL held.
[[noreturn]] void rethrow_for_engine(const nb::python_error& error);

/// Runs `action` with the GIL held. Its result must hold no Python object.
template <typename Action>
auto call_python(const Action& action) {
  if (nb::is_alive()) {
    const HeldGil gil;
    try {
      return action();
    } catch (const nb::python_error& error) {
      rethrow_for_engine(error);
    }
  }
  throw IoError("Python has already shut down");
}

/// Owns a Python object, and may be destroyed without the GIL or after the interpreter.
class HeldObject {
 public:
  explicit HeldObject(nb::object object) : object_(std::move(object)) {}
  ~HeldObject();
  HeldObject(const HeldObject&) = delete;
  HeldObject& operator=(const HeldObject&) = delete;

  /// Use the result with the GIL held.
  auto attr(const char* name) const { return object_.attr(name); }

  /// For destructors: calls a method without arguments if Python still runs, and reports its exception as unraisable.
  void call_quietly(const char* method) const noexcept;

 private:
  nb::object object_;
};

}  // namespace tensorkeep::python
