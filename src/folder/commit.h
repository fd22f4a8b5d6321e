#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "folder/obsolete_files.h"
#include "folder/path_lock.h"

namespace tensorkeep {

/// Replaces whatever checkpoint is at a path with one of any format, so that at every moment, a power loss included,
/// the old or the new one is whole and is what the path loads.
///
/// 1. `begin` locks the path, lists the folder and sweeps away what dead saves left. It refuses if the new checkpoint
///    would damage a file that is not the old one's, or be hidden by one.
/// 2. The new files are written and synced under names that nothing uses: a single file under a pending name, and
/// shards
///    under their usual names or, if those are taken, those of a later generation.
/// 3. `publish` renames the file or the index into place. That is the commit, unless the old checkpoint is of a form
///    that answers to the path first; then the removal of that one's index or file is.
/// 4. The old checkpoint goes, with its notes. Where storage has links, shards then move to their usual names behind a
///    second index.
///
/// A crash leaves the lock's file, which tells the next save that the unused files are a dead save's. Destroying this
/// object before step 3 removes the new files.
class Commit : public Staging {
 public:
  Commit(Storage& storage, const std::string& path, Format format, bool durable);
  ~Commit() override;
  Commit(const Commit&) = delete;
  Commit& operator=(const Commit&) = delete;

  void begin(int shards) override;
  std::unique_ptr<WritableFile> create(int shard, std::uint64_t size) override;
  std::string share(int shard, const std::string& from) override;
  /// An error after the commit says that the new checkpoint is in place.
  std::string publish(const IndexEncoder& encode_index) override;

  /// For those who put a shard in place by other means than `create`.
  int generation() const { return generation_; }
  std::string shard_path(int shard) const { return file_path(shard, generation_); }
  /// The file whose permissions a shared shard must have, or "". `publish` leaves those of such a shard alone, since
  /// they are another checkpoint's too.
  std::string permissions_to_keep() const { return old_file(false); }
  void note_shared(int shard);

 private:
  std::string file_path(int shard, int generation) const;
  std::string index() const { return shards_ == 0 ? "" : index_path_of(driver_, path_); }
  std::string opening_path() const;
  void refuse_misleading_name() const;
  void refuse_conflicts(const Inventory& inventory) const;
  void choose_generation(const Inventory& inventory);
  std::string old_file(bool is_index) const;
  void inherit_permissions(const std::string& from, const std::string& to) const;
  void inherit_data_permissions(const std::string& to) const;
  void publish_index(const std::string& bytes, const std::string& like);
  void remove_old_checkpoint();
  void move_to_usual_names(const IndexEncoder& encode_index);
  void sync() const;

  Storage& storage_;
  const FormatDriver& driver_;
  /// As the caller spelled it, and as listings do.
  std::string given_path_;
  std::string path_;
  bool durable_;
  int shards_ = 0;
  int generation_ = 0;
  std::optional<PathLock> lock_;
  PathSurvey old_;
  /// Whether there may be new files that nothing refers to.
  bool is_staging_ = false;
  std::mutex mutex_;
  /// By shard, the names under which `create` and `share` made files.
  std::map<int, std::string> created_;
};

/// Makes `folder` if need be, locks `path` in it and lists it. With `durable`, the folder then survives a power loss.
std::pair<PathLock, Inventory> enter_folder(Storage& storage, const std::string& path, PathLock::Wait wait,
                                            const std::function<Inventory()>& list, bool durable);

}  // namespace tensorkeep
