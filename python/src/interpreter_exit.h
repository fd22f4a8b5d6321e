#pragma once

namespace tensorkeep::python {

/// Whether Python has begun to shut down, after its `atexit` functions. From then on, no thread but the one that is
/// shutting it down ever gets the GIL again. It may be called without the GIL.
bool is_interpreter_exiting();

}  // namespace tensorkeep::python
