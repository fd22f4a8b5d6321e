#include "bindings.h"

// Temporary: each of these goes when its real definition lands.
namespace tensorkeep::python {
[[gnu::weak]] void bind_storage(nanobind::module_&) {}
[[gnu::weak]] void bind_saver(nanobind::module_&) {}
[[gnu::weak]] void bind_objects(nanobind::module_&) {}
[[gnu::weak]] void bind_inspection(nanobind::module_&) {}
[[gnu::weak]] void bind_convert(nanobind::module_&) {}
}  // namespace tensorkeep::python
