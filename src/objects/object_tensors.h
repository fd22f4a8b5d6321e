#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "objects/live_objects.h"
#include "tensorkeep/checkpoint.h"

namespace tensorkeep::train {

/// The scalar string that holds CheckpointOptions::metadata. It is outside the object graph, so no restore misses it.
constexpr std::string_view kMetadataKey = "_TENSORKEEP_METADATA";

/// The tensors of one save. The lists run side by side, in TensorFlow's order: the values by object.
struct ObjectTensors {
  std::vector<std::string> keys;
  std::vector<TensorView> views;
  /// Null for a value in host memory.
  std::vector<std::shared_ptr<const DeviceMemory>> devices;
  std::vector<Placement> placements;
  std::vector<bool> may_differ_by_rank;
  std::string graph;
  /// JSON, or empty.
  std::string metadata;

  /// The size of the values that this process holds.
  std::uint64_t bytes() const;

  /// The values and the two strings stay borrowed until the commit.
  void add_to(Writer& writer) const;
};

/// Throws InvalidArgumentError if the options' metadata is not JSON.
ObjectTensors gather_tensors(LiveObjects& objects, const CheckpointOptions& options);

/// The size of a value's numbers, or the length of its strings.
std::uint64_t value_bytes(const TensorView& value);

/// Compares the small values that every rank of `group` holds whole, and returns on each rank a warning that names
/// those which differ. It is empty if none does, and finding that out takes one checksum from each rank.
std::string compare_replicas(Collective& group, const ObjectTensors& tensors);

/// The line that the log gets about a save. `stall` is how long the caller was held up.
std::string save_summary(std::string_view path, std::uint64_t bytes, double stall_seconds, double seconds);

}  // namespace tensorkeep::train
