#pragma once

#include <memory>
#include <string>

#include "storage/local/descriptor.h"

namespace tensorkeep {

/// A regular file that is open for reading. Any number of threads may use one.
///
/// It keeps its descriptor, and with it the contents even if the file is removed, unless the process is near its limit.
/// The system always hands out the lowest free number, so a number past descriptor_budget() shows that. Then the file
/// is opened again by name for each use, until a lower number is free.
class ReadDescriptor {
 public:
  /// Throws as Storage::open does.
  explicit ReadDescriptor(const std::string& path);
  ~ReadDescriptor();
  ReadDescriptor(const ReadDescriptor&) = delete;
  ReadDescriptor& operator=(const ReadDescriptor&) = delete;

  const std::string& path() const { return path_; }
  const FileStatus& status() const { return status_; }

  /// Open for as long as the result lives. Throws NotFoundError if the name no longer leads to the same file.
  std::shared_ptr<const Descriptor> borrow() const;

 private:
  std::shared_ptr<const Descriptor> open(const std::string& name, FileStatus& status) const;
  void keep_if_affordable(const std::shared_ptr<const Descriptor>& descriptor) const;

  std::string path_;
  /// The same file, wherever the process moves its working folder.
  std::string absolute_path_;
  FileStatus status_;
  /// The process's list owns the descriptor, and the list's mutex guards this.
  mutable std::weak_ptr<const Descriptor> kept_;
};

/// For a call that failed with `error_number`. If it ran out of descriptors, this takes a few from files that can be
/// opened again, and returns true so that the call is repeated. It leaves `errno` alone.
bool free_descriptors_after(int error_number);

}  // namespace tensorkeep
