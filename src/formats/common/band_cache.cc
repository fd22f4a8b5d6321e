#include "formats/common/band_cache.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "tensor/allocation.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

constexpr std::int64_t kBandBytes = std::int64_t{32} << 20U;
constexpr std::size_t kMostBands = 2;

/// A smaller box is somebody's look at a few values.
constexpr std::int64_t kLeastTileBytes = std::int64_t{16} << 10U;

}  // namespace

void BandCache::read(const TensorInfo& tensor, const Box& box, const MutableTensorView& out,
                     const Decode& decode) const {
  const auto size = static_cast<std::int64_t>(element_size(tensor.dtype));
  const Tiling tiling(tensor.shape, kBandBytes / size);
  const bool is_tile = !covers(box, tensor.shape) && volume(box) * size >= kLeastTileBytes;
  std::vector<std::pair<Box, Box>> bands_and_parts;
  for (std::int64_t index = 0; is_tile && index < tiling.size() && bands_and_parts.size() <= kMostBands; ++index) {
    if (std::optional<Box> part = intersect(tiling[index], box)) {
      bands_and_parts.emplace_back(tiling[index], std::move(*part));
    }
  }
  if (!is_tile || bands_and_parts.size() > kMostBands) {
    decode(box, out);
    return;
  }
  for (const auto& [whole, part] : bands_and_parts) {
    const std::shared_ptr<const Band> band = find_or_add(tensor, whole);
    const Tensor& values = band->values.get(0, [&] {
      Tensor decoded = allocate_tensor(tensor.dtype, shape_of(band->box));
      decode(band->box, decoded.mutable_view());
      return decoded;
    });
    copy_elements(subview(values.view(), relative_to(part, whole)), subview(out, relative_to(part, box)));
  }
}

std::shared_ptr<const BandCache::Band> BandCache::find_or_add(const TensorInfo& tensor, const Box& box) const {
  // Declared before the lock, so that its memory is freed after that is released.
  std::shared_ptr<const Band> evicted;
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(bands_, [&](const auto& band) { return band->tensor == &tensor && band->box == box; });
  if (found != bands_.end()) {
    return *found;
  }
  if (bands_.size() == kMostBands) {
    evicted = std::move(bands_.front());
    bands_.pop_front();
  }
  return bands_.emplace_back(new Band{&tensor, box});
}

}  // namespace tensorkeep
