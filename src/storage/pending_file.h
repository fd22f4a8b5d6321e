#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// On a file system, a pending file is called its final name, this, and 16 random hexadecimal digits.
constexpr std::string_view kPendingInfix = ".tk-tmp-";

/// A new pending name for `path`.
std::string pending_path(const std::string& path);

/// The final name of a pending file called `name`, or "" if `name` is not such a name.
std::string_view pending_target(std::string_view name);

/// A file that appears under its name whole or not at all, replacing any file there in the same step.
/// Destroying it before `publish` leaves nothing behind.
class PendingFile {
 public:
  /// `size` and `durable` are as for Storage::create. The folder must exist.
  PendingFile(Storage& storage, std::string path, std::uint64_t size, bool durable);
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  WritableFile& file() { return *file_; }

  /// Where the file is being written.
  const std::string& path() const { return temporary_path_.empty() ? path_ : temporary_path_; }

  /// Does all that can be done without showing the file: on a file system, syncs and closes it. Optional.
  void finish();

  /// Shows the file. If durable, it then syncs the folder, and a throw from that leaves the file shown.
  void publish();

 private:
  Storage& storage_;
  std::string path_;
  /// Empty on an object store, and once published.
  std::string temporary_path_;
  bool durable_;
  std::unique_ptr<WritableFile> file_;
};

/// Replaces the file at `path` with `contents` in one step, and keeps its permissions.
void publish_file(Storage& storage, const std::string& path, std::string_view contents, bool durable);

}  // namespace tensorkeep
