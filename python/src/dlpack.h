#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "tensorkeep/tensor.h"

namespace tensorkeep::python {

/// The memory of another library's array, valid while `owner` lives.
struct ForeignArray {
  nanobind::object owner;
  MutableTensorView view;
};

/// Borrows an array through DLPack. Returns nothing if `value` does not offer that, or with `for_writing` if it does
/// not allow writes. Throws UnsupportedError for an array that is not on the CPU or has no matching dtype.
std::optional<ForeignArray> borrow_through_dlpack(nanobind::handle value, bool for_writing);

}  // namespace tensorkeep::python
