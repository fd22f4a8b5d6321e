#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace tensorkeep::test {

/// The bytes of every file, by absolute path. Folders are implied.
using DiskImage = std::map<std::string, std::string>;

/// What a disk shows at one moment, and how much of that would survive a power cut.
///
/// It grants no more than POSIX does. Syncing a file saves its bytes but not its name. Syncing a folder saves the
/// changes to the names directly in it, but not its own name. A rename happens whole or not at all.
class DiskState {
 public:
  using Inode = std::size_t;

  struct File {
    std::string bytes{};
    bool is_folder = false;
    bool synced = false;
  };

  /// Names that change in one step, all in one folder. No inode removes the name.
  using Change = std::map<std::string, std::optional<Inode>>;

  /// A disk on which all of `image` is synced.
  explicit DiskState(const DiskImage& image = {});

  std::optional<Inode> find(const std::string& path) const;
  std::vector<std::string> list(const std::string& folder) const;

  /// A file that has no name yet.
  Inode add(File file);
  File& file(Inode inode) { return files_[inode]; }

  void change(const Change& change);
  void sync_folder(const std::string& folder);

  /// What a process sees now, and so also after another one was killed.
  DiskImage image() const;

  /// All that a power cut now could leave. Any subset of the unsynced changes to names survives, which covers every
  /// order in which a disk may write them. Unsynced files are whole, empty, cut in half, or of full size but zeros.
  std::set<DiskImage> images_after_power_cut() const;

 private:
  using Names = std::map<std::string, Inode>;

  std::vector<File> files_;
  Names names_;
  Names synced_names_;
  std::vector<Change> unsynced_;
};

}  // namespace tensorkeep::test
