#pragma once

#include <cstdint>
#include <string>

#include "engine/write/write_plan.h"
#include "folder/commit.h"

namespace tensorkeep {

/// write_v1 with another limit than protobuf's on the bytes of one piece. Numbers past it are stored in slices.
std::string write_v1_within(WritePlan plan, std::uint64_t piece_limit);

/// The right to write the shards of a V1 checkpoint. They appear one by one, so the checkpoint exists only once the
/// last of them does, and cannot take another's place. Destroying this object before `keep` removes them.
class V1ShardClaim {
 public:
  /// Claims the prefix and clears the shards that dead saves left of it.
  /// Throws UnsupportedError if a checkpoint of any format is there.
  V1ShardClaim(Storage& storage, std::string prefix, int shards, bool durable);
  ~V1ShardClaim();
  V1ShardClaim(const V1ShardClaim&) = delete;
  V1ShardClaim& operator=(const V1ShardClaim&) = delete;

  /// Call once every shard is published. Returns the pattern that opens them.
  std::string keep();

 private:
  Storage& storage_;
  std::string prefix_;
  int shards_;
  SaveClaim claim_;
  bool kept_ = false;
};

}  // namespace tensorkeep
