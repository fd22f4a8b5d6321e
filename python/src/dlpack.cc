#include "dlpack.h"

#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "tensorkeep/error.h"

namespace tensorkeep::python {
namespace {

namespace nb = nanobind;

/// A DLDataTypeCode with its width.
struct DlpackType {
  std::uint8_t code;
  std::uint8_t bits;
  DType dtype;
};

constexpr std::array kDlpackTypes = std::to_array<DlpackType>({
    {0, 8, DType::kInt8},          {0, 16, DType::kInt16},
    {0, 32, DType::kInt32},        {0, 64, DType::kInt64},
    {1, 8, DType::kUInt8},         {1, 16, DType::kUInt16},
    {1, 32, DType::kUInt32},       {1, 64, DType::kUInt64},
    {2, 16, DType::kFloat16},      {2, 32, DType::kFloat32},
    {2, 64, DType::kFloat64},      {4, 16, DType::kBFloat16},
    {5, 64, DType::kComplex64},    {5, 128, DType::kComplex128},
    {6, 8, DType::kBool},          {9, 8, DType::kFloat8E4M3B11Fnuz},
    {10, 8, DType::kFloat8E4M3Fn}, {11, 8, DType::kFloat8E4M3Fnuz},
    {12, 8, DType::kFloat8E5M2},   {13, 8, DType::kFloat8E5M2Fnuz},
});

template <typename Array>
std::optional<ForeignArray> borrow_as(nb::handle value) {
  auto array = std::make_unique<Array>();
  if (!nb::try_cast(value, *array, /*convert=*/false)) {
    return std::nullopt;
  }
  // Page-locked memory of a GPU's host is ordinary memory to us.
  const int device = array->device_type();
  if (device != nb::device::cpu::value && device != nb::device::cuda_host::value &&
      device != nb::device::rocm_host::value) {
    throw UnsupportedError("it is not in the CPU's memory; copy it there first");
  }
  const nb::dlpack::dtype type = array->dtype();
  const auto* known = std::ranges::find_if(kDlpackTypes, [&](const DlpackType& one) {
    return one.code == type.code && one.bits == type.bits && type.lanes == 1;
  });
  if (known == kDlpackTypes.end()) {
    throw UnsupportedError(fmt::format("a checkpoint cannot hold its dtype, {}",
                                       nb::str(nb::getattr(value, "dtype", nb::none())).c_str()));
  }
  MutableTensorView view{known->dtype, {}, const_cast<void*>(static_cast<const void*>(array->data()))};
  for (std::size_t axis = 0; axis < array->ndim(); ++axis) {
    view.shape.push_back(array->shape(axis));
    view.strides.push_back(array->stride(axis) * static_cast<std::int64_t>(array->itemsize()));
  }
  return ForeignArray{nb::capsule(array.release(), [](void* held) noexcept { delete static_cast<Array*>(held); }),
                      std::move(view)};
}

}  // namespace

std::optional<ForeignArray> borrow_through_dlpack(nb::handle value, bool for_writing) {
  if (!nb::hasattr(value, "__dlpack__")) {
    return std::nullopt;
  }
  return for_writing ? borrow_as<nb::ndarray<>>(value) : borrow_as<nb::ndarray<nb::ro>>(value);
}

}  // namespace tensorkeep::python
