#pragma once

namespace tensorkeep::python {

/// Whether Python has begun to shut down, after its `atexit` functions. From then on, no thread but the one that is
/// shutting it down ever gets the GIL again. It may be called without the GIL.
bool is_interpreter_exiting();

/// Call this as the module is imported. interpreter_exit.cc says what it guards against.
void guard_nanobind_backend();

}  // namespace tensorkeep::python
