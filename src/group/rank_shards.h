#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/driver.h"

namespace tensorkeep {

constexpr std::string_view kMustShareFolder = "all ranks must save to one folder that they share";

/// Tells a file from others of its name, and is the same on every machine that sees it. An inode's number is not, so on
/// a file system it rests on samples of the contents.
std::string shard_fingerprint(Storage& storage, const std::string& path);

/// The shards that one rank of a group makes, under names that rank 0 has cleared. One thread at a time may use it.
class RankShards : public ShardMaker {
 public:
  struct Made {
    std::string path;
    bool is_shared = false;
    /// Empty until `finish`.
    std::string fingerprint{};
  };

  /// `paths` are those of its shards in turn, and `like` is as for Storage::share. `plan` must outlive this object.
  RankShards(const WritePlan& plan, std::vector<std::string> paths, std::string like);

  std::unique_ptr<WritableFile> create(int shard, std::uint64_t size) override;
  std::string share(int shard, const std::string& from) override;

  /// Once all are closed. The result is by shard.
  const std::map<int, Made>& finish();

  /// After a failure. A finished shard goes only if it is still this rank's, and not already that of a later save.
  void remove() const noexcept;

 private:
  Made& claim(int shard);

  const WritePlan& plan_;
  std::vector<std::string> paths_;
  std::string like_;
  std::map<int, Made> made_;
};

}  // namespace tensorkeep
