// What happens to a daemon thread that is inside this extension when Python exits.
//
// Up to Python 3.13, a thread that asks for the GIL during shutdown is ended with pthread_exit, which unwinds its
// stack. That can happen at the end of any call that released the GIL, and within any Python code that C++ has called,
// from a write callback to a `__fspath__`. The unwinding aborts the process at the first `noexcept` function or `catch
// (...)`, and before that runs destructors that drop Python objects without the GIL.
//
// Python 3.14 lets such a thread sleep until the process ends, and this file does the same for earlier versions. Guards
// around single calls could not cover them all, so the linker routes two functions through here (`--wrap` in
// CMakeLists.txt), for all code in the extension. What the thread was saving is left as after a crash.

#include "interpreter_exit.h"

#include <nanobind/nanobind.h>
#include <unwind.h>

#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "objects/background_save.h"
#include "platform/process.h"

namespace tensorkeep::python {
namespace {

[[noreturn]] void sleep_until_process_ends() {
  // Python has waited for the background saves that it knew of. One that a daemon thread began since may need this one.
  train::stop_waiting_for_background_saves();
  for (;;) {
    std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

/// For a thread that it has no state for, Python would make one in an interpreter that may already be freed.
void sleep_if_too_late_for_new_thread() {
  if (is_interpreter_exiting() && PyGILState_GetThisThreadState() == nullptr) {
    sleep_until_process_ends();
  }
}

}  // namespace

/// Python clears this flag as it begins to end other threads. Py_IsFinalizing is in the stable ABI only from 3.13 on.
bool is_interpreter_exiting() { return Py_IsInitialized() == 0; }

#if defined(NB_BACKEND_MODULE)

// In the wheel, half of nanobind lies in the package nanobind-backend, which the linker does not reach. Its requests
// for the GIL are checked on their way there, and the abort at one of its `noexcept` functions is caught as it happens.
void guard_nanobind_backend() {
  static constinit void* (*take_gil)() noexcept = nullptr;
  static constinit std::terminate_handler earlier_handler = nullptr;
  if (take_gil != nullptr) {
    return;
  }
  take_gil = std::exchange(nanobind::detail::nb_backend.tstate_ensure, []() noexcept {
    sleep_if_too_late_for_new_thread();
    return take_gil();
  });
  earlier_handler = std::set_terminate([] {
    if (is_interpreter_exiting() && !is_first_thread() && !std::current_exception()) {
      sleep_until_process_ends();
    }
    earlier_handler();
  });
}

#else

void guard_nanobind_backend() {}

#endif

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker prescribes these names.
extern "C" {

_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class, _Unwind_Exception*,
                                                _Unwind_Context*);
PyGILState_STATE __real_PyGILState_Ensure();

/// The unwinder asks this function what to do in each C++ frame, before any destructor there has run.
_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                                                _Unwind_Exception* exception, _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0 && is_interpreter_exiting()) {
    sleep_until_process_ends();
  }
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}

PyGILState_STATE __wrap_PyGILState_Ensure() {
  sleep_if_too_late_for_new_thread();
  return __real_PyGILState_Ensure();
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace tensorkeep::python
