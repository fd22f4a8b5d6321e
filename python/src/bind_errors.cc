#include "bindings.h"
#include "conversions.h"
#include "tensorkeep/error.h"

namespace tensorkeep::python {
namespace {

/// The classes are written in Python, where they can have two bases and be seen by type checkers.
nb::object make_exception(const char* kind, const Error& error) {
  return nb::module_::import_("tensorkeep._errors").attr(kind)(name_to_python(error.what()));
}

nb::object translate_error(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const NotFoundError& error) {
    return make_exception("NotFoundError", error);
  } catch (const CorruptError& error) {
    return make_exception("CorruptError", error);
  } catch (const MismatchError& error) {
    return make_exception("MismatchError", error);
  } catch (const InvalidArgumentError& error) {
    return make_exception("InvalidArgumentError", error);
  } catch (const UnsupportedError& error) {
    return make_exception("UnsupportedError", error);
  } catch (const IoError& error) {
    nb::object exception = make_exception("IoError", error);
    if (error.error_number() != 0) {
      exception.attr("errno") = error.error_number();
    }
    return exception;
  } catch (const Error& error) {
    return make_exception("Error", error);
  }
}

}  // namespace

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    const nb::object exception = translate_error(thrown);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  });
}

}  // namespace tensorkeep::python
