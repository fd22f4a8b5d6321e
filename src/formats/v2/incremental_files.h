#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/v2/base_bundle.h"

namespace tensorkeep {

/// The data files that one process makes for an incremental save.
///
/// 1. The items are compared with the base. That only reads.
/// 2. A file of the base is reused if three quarters of it hold unchanged items, unless there are too many such files.
///    The other unchanged items go to a new file, which later saves can reuse, and the changed ones to another.
/// 3. Each reused file is shared under its new name and then, if a check is due, read under that name. So it is the new
///    checkpoint's own file that is checked, whatever happens to the base meanwhile.
/// 4. If a file cannot be shared or fails its check, its items are written under that same name. The number of files is
///    therefore known before storage is touched, and nothing that is wrong with the base can fail the save.
class IncrementalFiles {
 public:
  /// Steps 1 and 2. `plan` and the items must outlive this object.
  IncrementalFiles(const WritePlan& plan, std::span<const WriteItem* const> items);

  /// At least 1.
  int count() const { return static_cast<int>(files_.size()); }

  /// Steps 3 and 4, for the shards from 0 on. Returns where each item lies. Call it once.
  std::vector<format::Piece> write(ShardMaker& shards);

 private:
  /// Positions in `items_`.
  using Members = std::vector<std::size_t>;

  struct File {
    Members members{};
    /// Whether it is to be the base's file that holds them all.
    bool is_reused = false;
    /// Of its members.
    std::uint64_t bytes = 0;
  };

  void choose_files();
  bool is_worth_reusing(std::uint32_t base_file, const File& file) const;
  void add_new_files(const Members& members);
  /// Returns false if the file must be written after all.
  bool reuse(int shard, ShardMaker& shards, std::vector<format::Piece>& pieces, Progress& progress);
  void warn_of_rewrite(std::string_view cause) const;

  const WritePlan& plan_;
  std::vector<const WriteItem*> items_;
  std::uint64_t total_bytes_ = 0;
  std::optional<BaseBundle> base_;
  /// For each item.
  std::vector<std::optional<UnchangedPiece>> unchanged_;
  std::vector<File> files_;
  bool has_warned_of_sharing_ = false;
};

}  // namespace tensorkeep
