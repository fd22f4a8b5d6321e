#pragma once

#include <nanobind/nanobind.h>

/// The parts of the module `tensorkeep._native`, in the order in which they are bound. They convert types and decide
/// nothing; the public names and their documentation are in the Python package.
namespace tensorkeep::python {

void bind_errors(nanobind::module_& module);
void bind_storage(nanobind::module_& module);
void bind_collective(nanobind::module_& module);
void bind_reader(nanobind::module_& module);
void bind_writer(nanobind::module_& module);
void bind_saver(nanobind::module_& module);
void bind_objects(nanobind::module_& module);
void bind_inspection(nanobind::module_& module);
void bind_convert(nanobind::module_& module);
void bind_port(nanobind::module_& module);
void bind_command(nanobind::module_& module);

}  // namespace tensorkeep::python
