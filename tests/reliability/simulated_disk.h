#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "reliability/disk_state.h"
#include "tensorkeep/options.h"

namespace tensorkeep::test {

enum class DiskKind {
  kFileSystem,
  /// As FAT and many FUSE mounts are.
  kWithoutLinks,
  /// A file appears, whole and for good, when it is closed. There are no renames, links, folders or syncs.
  kObjectStore,
};

/// One call to a disk or to one of its files.
struct DiskStep {
  std::string_view action;
  const std::string& path;
  /// Whether it can alter what the disk holds, or what it would after a power cut.
  bool changes = false;
};

/// Storage in memory that tracks what has been synced. Its paths are absolute, and it must outlive all that uses it.
class SimulatedDisk : public Storage {
 public:
  explicit SimulatedDisk(DiskState state = DiskState(), DiskKind kind = DiskKind::kFileSystem)
      : state_(std::move(state)), kind_(kind) {}
  explicit SimulatedDisk(const DiskImage& image, DiskKind kind = DiskKind::kFileSystem)
      : SimulatedDisk(DiskState(image), kind) {}

  /// Called around every step. They may use the disk, as another process would, or throw to fail the step: before it
  /// has any effect, or after it has had all of it.
  std::function<void(const DiskStep&)> before_step;
  std::function<void(const DiskStep&)> after_step;

  /// Asked at each sync of a file or folder. True reports success and syncs nothing.
  std::function<bool(const std::string& path)> ignores_sync;

  /// Whether releasing a lock fails to remove its file, as when the disk has failed or the process is dead.
  bool keeps_lock_files = false;

  /// Leads here, with one thread so that the steps come in a fixed order, and collects the warnings.
  IoOptions io();

  DiskState state() const;
  std::vector<std::string> warnings() const;

  /// The bytes of a file, to damage them in place while nothing else runs.
  std::string& bytes_of(const std::string& path);

  StorageTraits traits() const override;
  std::optional<FileStatus> status(const std::string& path) override;
  std::vector<std::string> list(const std::string& folder) override;
  std::optional<std::vector<ListedFile>> list_with_status(const std::string& folder) override;
  std::unique_ptr<ReadableFile> open(const std::string& path) override;
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override;
  void remove(const std::string& path) override;
  void make_folder(const std::string& path) override;
  void sync_folder(const std::string& folder) override;
  void rename(const std::string& from, const std::string& to) override;
  bool link(const std::string& from, const std::string& to) override;
  bool share(const std::string& from, const std::string& to, const std::string& like, bool durable) override;
  std::string stored_at(const std::string& path) override;
  std::unique_ptr<StorageLock> try_lock(const std::string& path) override;
  bool is_locked(const std::string& path) override;

 private:
  class Input;
  class Output;
  class Lock;

  /// Runs `action` under the mutex, between the two hooks.
  void take(const DiskStep& step, const std::function<void()>& action);
  FileStatus status_of(DiskState::Inode inode);
  DiskState::Inode require(const std::string& path) const;
  void set_name(const std::string& path, std::optional<DiskState::Inode> inode);
  bool honours_sync(const std::string& path) const { return !ignores_sync || !ignores_sync(path); }

  mutable std::mutex mutex_;
  DiskState state_;
  DiskKind kind_;
  std::set<std::string> locked_;
  std::vector<std::string> warnings_;
};

}  // namespace tensorkeep::test
