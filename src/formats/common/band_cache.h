#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "core/once_map.h"
#include "platform/fork.h"
#include "tensor/box.h"
#include "tensorkeep/reader.h"

namespace tensorkeep {

/// The tools stream a tensor in small tiles. But a tile of one that is stored transposed, or in compressed chunks,
/// costs nearly as much as a wide band of rows around it. So this decodes whole bands, and keeps the last few. Any
/// number of threads may use one.
class BandCache {
 public:
  using Decode = std::function<void(const Box& box, const MutableTensorView& out)>;

  /// Fills `out` with the non-empty `box` of `tensor`, through bands if it looks like such a tile.
  void read(const TensorInfo& tensor, const Box& box, const MutableTensorView& out, const Decode& decode) const;

 private:
  struct Band {
    const TensorInfo* tensor;
    Box box;
    /// It has the one key 0, so that those who want a band wait for the thread that decodes it.
    OnceMap<int, Tensor> values{};
  };

  std::shared_ptr<const Band> find_or_add(const TensorInfo& tensor, const Box& box) const;

  mutable Mutex mutex_;
  /// The oldest first.
  mutable std::deque<std::shared_ptr<const Band>> bands_;
};

}  // namespace tensorkeep
