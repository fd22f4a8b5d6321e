#include "engine/write/export_plan.h"

#include <fmt/core.h>

#include <map>

#include "core/errors.h"
#include "core/text.h"
#include "engine/read/slice_map.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

/// The slices of one tensor, which can produce any box of it.
class JoinedSlices {
 public:
  explicit JoinedSlices(std::vector<WriteItem> slices)
      : slices_(std::move(slices)), tensor_(describe(slices_)), map_(tensor_) {}

  void produce(const Box& box, const MutableTensorView& out) const {
    for (const std::size_t slice : map_.covering(box)) {
      const Box common = intersect(box, map_.box(slice)).value();
      Tensor part = allocate_tensor(out.dtype, shape_of(common));
      slices_[slice].part(relative_to(common, map_.box(slice))).fetch(0, volume(common), part.data());
      copy_elements(part.view(), subview(out, relative_to(common, box)));
    }
  }

 private:
  static TensorInfo describe(std::span<const WriteItem> slices) {
    TensorInfo tensor{slices[0].name(), slices[0].dtype(), slices[0].full_shape()};
    for (const WriteItem& slice : slices) {
      tensor.slices.push_back(slice.slice());
    }
    return tensor;
  }

  std::vector<WriteItem> slices_;
  TensorInfo tensor_;
  SliceMap map_;
};

void join_sliced_items(std::vector<WriteItem>& items) {
  refuse_holes(items);
  std::map<std::string, std::vector<WriteItem>> sliced;
  for (const WriteItem& item : items) {
    if (!item.slice().empty()) {
      sliced[item.name()].push_back(item);
    }
  }
  std::erase_if(items, [](const WriteItem& item) { return !item.slice().empty(); });
  for (auto& [name, slices] : sliced) {
    const int shard = slices[0].shard();
    StreamedTensor whole{slices[0].dtype(), slices[0].full_shape()};
    whole.produce = [joined = std::make_shared<const JoinedSlices>(std::move(slices))](
                        const Slice& part, const MutableTensorView& out) { joined->produce(part, out); };
    items.emplace_back(name, std::move(whole), Placement{}).set_shard(shard);
  }
}

}  // namespace

void prepare_export(WritePlan& plan, const Obstacle& obstacle) {
  with_context([&] { return plan.path; }, [&] { join_sliced_items(plan.items); });
  const Format format = plan.options.format;
  std::vector<std::string> refused;
  std::vector<std::string> quantized;
  for (const WriteItem& item : plan.items) {
    if (const std::string why = obstacle(item.name(), item.dtype(), item.shape()); !why.empty()) {
      refused.push_back(fmt::format("{} ({})", quote(item.name()), why));
    } else if (dtype_name(item.dtype()).starts_with('q')) {
      quantized.push_back(fmt::format("{} ({})", quote(item.name()), dtype_name(item.dtype())));
    }
  }
  if (!refused.empty()) {
    throw UnsupportedError(listed_briefly(fmt::format("{}: {} cannot hold", plan.path, format_name(format)), refused));
  }
  if (!quantized.empty()) {
    const std::string lead =
        fmt::format("{}: {} has no quantized types, so these become plain integers:", plan.path, format_name(format));
    warn(plan.options.io, listed_briefly(lead, quantized));
  }
}

}  // namespace tensorkeep
