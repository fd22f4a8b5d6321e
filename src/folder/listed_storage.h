#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "platform/fork.h"
#include "platform/process.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

/// An object store on which questions about one folder cost no request each.
///
/// During a Visit, `status`, `list` and `open` go by one listing of the folder, and by what has been written and
/// removed through this object since. Taking a lock ends that listing, so whatever is learnt under a lock is as new as
/// the lock. Where a protocol needs a newer answer without a lock, it calls `look_again`. Small files other than shards
/// are fetched whole, and kept for as long as listings show the same version.
///
/// Outside a Visit, for other folders, and on a store without Storage::list_with_status, every call is passed on.
class ListedStorage final : public Storage {
 public:
  ListedStorage(std::shared_ptr<Storage> store, std::string folder)
      : store_(std::move(store)), folder_(std::move(folder)) {}

  /// It starts with the listing that the last one ended with. For a null `storage` it does nothing.
  class Visit {
   public:
    explicit Visit(ListedStorage* storage);
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

   private:
    ListedStorage* storage_;
    ProcessId outer_ = 0;
  };

  /// The next question gets a new listing.
  void look_again();

  /// Fetches small files side by side, so that opening them takes no request. Errors wait for whoever opens them.
  void fetch_together(std::span<const std::string> paths, int threads);

  StorageTraits traits() const override { return store_->traits(); }
  std::optional<FileStatus> status(const std::string& path) override;
  std::vector<std::string> list(const std::string& folder) override;
  std::unique_ptr<ReadableFile> open(const std::string& path) override;
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override;
  void remove(const std::string& path) override;
  bool share(const std::string& from, const std::string& to, const std::string& like, bool durable) override;
  std::unique_ptr<StorageLock> try_lock(const std::string& path) override;
  std::unique_ptr<StorageLock> try_lock_at_once(const std::string& path) override;
  bool is_locked(const std::string& path) override;
  void make_folder(const std::string& path) override { store_->make_folder(path); }
  void sync_folder(const std::string& folder) override { store_->sync_folder(folder); }
  std::string canonical(const std::string& path) override { return store_->canonical(path); }
  std::string stored_at(const std::string& path) override { return store_->stored_at(path); }
  void copy_write_permissions(const std::string& from, const std::string& to) override {
    store_->copy_write_permissions(from, to);
  }
  void copy_permissions(const std::string& from, const std::string& to) override { store_->copy_permissions(from, to); }

 private:
  class Upload;
  class Lock;

  struct Copy {
    std::string version;
    std::shared_ptr<const std::string> bytes;
  };

  bool is_visited(const std::string& folder);
  bool holds(const std::string& path);
  /// Lists the folder unless the listing is current. Returns false if the store cannot.
  bool have_listing();
  std::unique_ptr<StorageLock> watch(const std::string& path, std::unique_ptr<StorageLock> lock);
  void note_written(const std::string& path, const FileStatus& status);
  void note_removed(const std::string& path);
  void keep_copy(const std::string& path, const std::string& version, std::shared_ptr<const std::string> bytes);

  std::shared_ptr<Storage> store_;
  std::string folder_;
  /// Guards all below. It is never held during a call of the store.
  Mutex mutex_;
  /// The process that is visiting, or 0. The child of a `fork` takes no part in its parent's visit.
  ProcessId visitor_ = 0;
  bool is_current_ = false;
  /// Whether the store gave a listing when it was last asked for one.
  bool has_listing_ = false;
  /// By each spelling of a folder that has come up, whether it is ours.
  std::map<std::string, bool> is_ours_;
  /// These go by base name. A file that has no status is there, but the store must be asked about it.
  std::map<std::string, std::optional<FileStatus>> files_;
  std::map<std::string, Copy> copies_;
  std::uint64_t copied_bytes_ = 0;
};

}  // namespace tensorkeep
