#pragma once

#include <string>
#include <string_view>

#include "core/once_map.h"
#include "tools/common/description.h"

namespace tensorkeep {

/// Finds tensors by any of their names, for callers that mostly use keys: the checkpoint is described only once a name
/// turns out not to be one. Any number of threads may share it.
class TensorNames {
 public:
  explicit TensorNames(Reader reader) : reader_(std::move(reader)) {}

  bool contains(std::string_view name) const {
    return reader_.find(name) != nullptr || (Description::may_have_names(reader_) && description().find(name));
  }

  /// Throws a NotFoundError that suggests the nearest names.
  const TensorInfo& info(std::string_view name) const {
    const bool is_key = reader_.find(name) != nullptr || !Description::may_have_names(reader_);
    return is_key ? reader_.info(name) : description().info(description().require(name));
  }

  const std::string& readable_name(std::string_view name) const {
    const TensorInfo& tensor = info(name);
    return Description::may_have_names(reader_) ? description().name(description().position_of(tensor)) : tensor.name;
  }

  /// Runs `read`, and adds readable names to the message of any damage that it meets.
  template <typename Read>
  decltype(auto) naming_damage(const Read& read) const {
    try {
      return read();
    } catch (const CorruptError& error) {
      throw CorruptError(Description::may_have_names(reader_) ? description().with_names(error.what()) : error.what());
    }
  }

 private:
  const Description& description() const {
    return described_.get(0, [&] { return Description(reader_, Description::DamagedGraph::kGoByKeys); });
  }

  Reader reader_;
  OnceMap<int, Description> described_;
};

}  // namespace tensorkeep
