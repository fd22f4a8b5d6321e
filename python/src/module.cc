#include "bindings.h"
#include "interpreter_exit.h"

NB_MODULE(_native, module) {
  namespace python = tensorkeep::python;
  module.doc() = "The C++ engine. Nothing here is public: use the names in tensorkeep and tensorkeep.train.";
  module.attr("VERSION") = TENSORKEEP_VERSION;
  // An object that is still alive at exit is no leak worth a message.
  nanobind::set_leak_warnings(false);
  python::guard_nanobind_backend();
  python::bind_errors(module);
  python::bind_storage(module);
  python::bind_collective(module);
  python::bind_reader(module);
  python::bind_writer(module);
  python::bind_saver(module);
  python::bind_objects(module);
  python::bind_inspection(module);
  python::bind_convert(module);
  python::bind_port(module);
  python::bind_command(module);
}
