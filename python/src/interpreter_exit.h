#pragma once

#include <nanobind/nanobind.h>

namespace tensorkeep::python {

/// Holds the GIL. Once Python is shutting down, any thread but the one that does so stops here for good.
///
/// nanobind's `gil_scoped_acquire` will not do: from Python 3.15 on it then returns without the GIL, in every thread.
class HeldGil {
 public:
  HeldGil() : state_(PyGILState_Ensure()) {}
  ~HeldGil() { PyGILState_Release(state_); }
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;

 private:
  PyGILState_STATE state_;
};

/// Whether Python has begun to shut down, after its `atexit` functions. From then on, no thread but the one that is
/// shutting it down ever gets the GIL again. It may be called without the GIL.
bool is_interpreter_exiting();

/// Call this as the module is imported. interpreter_exit.cc says what it guards against.
void guard_nanobind_backend();

}  // namespace tensorkeep::python
