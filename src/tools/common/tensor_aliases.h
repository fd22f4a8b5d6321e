#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"
#include "tools/common/name_filter.h"
#include "tools/common/object_names.h"

namespace tensorkeep {

/// The other names that a tensor of an object checkpoint goes by: its path, and the readable name that exports give it.
class TensorAliases {
 public:
  /// There are none if `reader` has no graph, or it cannot be read: keys still work then. `reader` must outlive this.
  explicit TensorAliases(const Reader& reader);

  bool empty() const { return places_.empty(); }

  /// What an export calls `tensor`; nothing if it only describes objects, and so is left out.
  std::optional<std::string> exported_name(const TensorInfo& tensor) const;

  /// Whether `filter` keeps `tensor`, going by all its names.
  bool is_kept(const NameFilter& filter, const TensorInfo& tensor) const;

  /// The tensor with this alias, or null. The time is linear in the number of tensors.
  const TensorInfo* find(std::string_view alias) const;

 private:
  const ObjectPlace* place_of(const TensorInfo& tensor) const;

  std::span<const TensorInfo> tensors_;
  std::vector<std::optional<ObjectPlace>> places_;
};

}  // namespace tensorkeep
