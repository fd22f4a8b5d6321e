#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensorkeep/reader.h"

namespace tensorkeep {

/// The indices `start`, `start + step`, … along one axis. The step may be negative, but not zero.
struct AxisSteps {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

/// Like Reader::read, for the elements that one AxisSteps for each axis selects. Beyond its result it needs a few
/// megabytes, and it does not read the stored chunks that lie between two steps.
Tensor read_with_steps(const Reader& reader, std::string_view name, std::span<const AxisSteps> axes);

}  // namespace tensorkeep
