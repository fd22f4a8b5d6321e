#pragma once

#include <span>
#include <vector>

#include "core/memory.h"
#include "saver/device_memory.h"
#include "tensorkeep/tensor.h"

namespace tensorkeep::train {

/// The copy of the values that a background save writes. Its memory is reused, so that from the second save on the
/// caller waits for a copy and not for page faults.
class Snapshot {
 public:
  /// Copies the values on up to `threads` threads, and points each view at its copy. Earlier copies are lost. Where
  /// `devices` has an entry, the value comes from there, and the entry is cleared.
  void take(std::span<TensorView> views, std::span<std::shared_ptr<const DeviceMemory>> devices, int threads);

 private:
  Scratch numbers_;
  std::vector<Tensor> strings_;
};

}  // namespace tensorkeep::train
