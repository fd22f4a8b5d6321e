#include "folder/listed_storage.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/parallel.h"
#include "folder/file_roles.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// The most for the copy of one file, and for all of them.
constexpr std::uint64_t kMostCopyBytes = std::uint64_t{4} << 20U;
constexpr std::uint64_t kMostCopiedBytes = std::uint64_t{32} << 20U;

bool is_worth_copying(const std::string& path, std::uint64_t size) {
  return size <= kMostCopyBytes && parse_file_name(path).role != FileRole::kShard;
}

class CopiedFile : public ReadableFile {
 public:
  CopiedFile(FileStatus status, std::shared_ptr<const std::string> bytes)
      : status_(std::move(status)), bytes_(std::move(bytes)) {}

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    return offset < bytes_->size() ? bytes_->copy(out.data(), out.size(), offset) : 0;
  }

 private:
  FileStatus status_;
  std::shared_ptr<const std::string> bytes_;
};

}  // namespace

class ListedStorage::Upload : public WritableFile {
 public:
  Upload(ListedStorage& storage, std::string path, std::unique_ptr<WritableFile> file)
      : storage_(storage), path_(std::move(path)), file_(std::move(file)), is_copied_(is_worth_copying(path_, 0)) {}

  void write(std::uint64_t offset, std::span<const char> bytes) override {
    file_->write(offset, bytes);
    size_ += bytes.size();
    is_copied_ = is_copied_ && size_ <= kMostCopyBytes;
    if (is_copied_) {
      copy_.append(bytes.data(), bytes.size());
    }
  }

  void close() override {
    try {
      file_->close();
    } catch (...) {
      storage_.look_again();  // A request that reports failure may have taken effect.
      throw;
    }
    const FileStatus status{.size = size_, .version = version()};
    storage_.note_written(path_, status);
    if (std::exchange(is_copied_, false)) {
      storage_.keep_copy(path_, status.version, std::make_shared<const std::string>(std::move(copy_)));
    }
  }

  std::string version() const override { return file_->version(); }

 private:
  ListedStorage& storage_;
  std::string path_;
  std::unique_ptr<WritableFile> file_;
  bool is_copied_;
  std::uint64_t size_ = 0;
  std::string copy_;
};

class ListedStorage::Lock : public StorageLock {
 public:
  Lock(ListedStorage& storage, std::string path, std::unique_ptr<StorageLock> held)
      : storage_(storage), path_(std::move(path)), held_(std::move(held)) {}
  ~Lock() override { storage_.note_removed(path_); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  ListedStorage& storage_;
  std::string path_;
  std::unique_ptr<StorageLock> held_;
};

ListedStorage::Visit::Visit(ListedStorage* storage) : storage_(storage) {
  if (storage_ != nullptr) {
    const std::lock_guard lock(storage_->mutex_);
    outer_ = std::exchange(storage_->visitor_, process_id());
  }
}

ListedStorage::Visit::~Visit() {
  if (storage_ != nullptr) {
    const std::lock_guard lock(storage_->mutex_);
    storage_->visitor_ = outer_;
  }
}

void ListedStorage::look_again() {
  const std::lock_guard lock(mutex_);
  is_current_ = false;
}

void ListedStorage::fetch_together(std::span<const std::string> paths, int threads) {
  if (paths.empty() || !is_visited(folder_) || !have_listing()) {
    return;
  }
  std::vector<std::string> lacking;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(paths, std::back_inserter(lacking),
                         [&](const std::string& path) { return !copies_.contains(base_name(path)); });
  }
  parallel_for(lacking.size(), thread_count(threads, traits().concurrency), [&](std::size_t index, Scratch&) {
    try {
      open(lacking[index]);
    } catch (const Error&) {
      // Whoever opens the file meets it again.
    }
  });
}

std::optional<FileStatus> ListedStorage::status(const std::string& path) {
  if (!holds(path)) {
    return store_->status(path);
  }
  // The file of a lock is looked for just before the lock is taken, as evidence of a dead holder. To miss one only
  // leaves its files for later, so any listing will do. To see one that has gone would be false evidence.
  const bool is_lock = parse_file_name(path).role == FileRole::kLock;
  std::unique_lock lock(mutex_);
  if (!is_lock || !has_listing_) {
    lock.unlock();
    have_listing();
    lock.lock();
  }
  const auto found = files_.find(base_name(path));
  if (has_listing_ && (found == files_.end() || (found->second && !is_lock))) {
    return found == files_.end() ? std::nullopt : found->second;
  }
  lock.unlock();
  return store_->status(path);
}

std::vector<std::string> ListedStorage::list(const std::string& folder) {
  if (!is_visited(folder) || !have_listing()) {
    return store_->list(folder);
  }
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, status] : files_) {
    names.push_back(name);
  }
  return names;
}

std::unique_ptr<ReadableFile> ListedStorage::open(const std::string& path) {
  const std::optional<FileStatus> listed = holds(path) && have_listing() ? status(path) : std::nullopt;
  if (!listed || listed->is_folder || listed->version.empty() || !is_worth_copying(path, listed->size)) {
    return store_->open(path);
  }
  {
    const std::lock_guard lock(mutex_);
    if (const auto copy = copies_.find(base_name(path));
        copy != copies_.end() && copy->second.version == listed->version) {
      return std::make_unique<CopiedFile>(*listed, copy->second.bytes);
    }
  }
  try {
    const std::unique_ptr<ReadableFile> file = store_->open_listed(path, *listed);
    auto bytes = std::make_shared<const std::string>(read_range(*file, 0, file->status().size));
    keep_copy(path, file->status().version, bytes);
    return std::make_unique<CopiedFile>(file->status(), std::move(bytes));
  } catch (const NotFoundError&) {
    // It has changed since the listing, and may be there with other contents.
    look_again();
    return store_->open(path);
  }
}

std::unique_ptr<WritableFile> ListedStorage::create(const std::string& path, std::uint64_t size, bool durable) {
  std::unique_ptr<WritableFile> file = store_->create(path, size, durable);
  return holds(path) ? std::make_unique<Upload>(*this, path, std::move(file)) : std::move(file);
}

void ListedStorage::remove(const std::string& path) {
  try {
    store_->remove(path);
  } catch (...) {
    look_again();
    throw;
  }
  if (holds(path)) {
    note_removed(path);
  }
}

bool ListedStorage::share(const std::string& from, const std::string& to, const std::string& like, bool durable) try {
  const bool is_shared = store_->share(from, to, like, durable);
  if (is_shared && holds(to)) {
    note_written(to, {});
  }
  return is_shared;
} catch (...) {
  look_again();
  throw;
}

std::unique_ptr<StorageLock> ListedStorage::try_lock(const std::string& path) {
  return watch(path, store_->try_lock(path));
}

std::unique_ptr<StorageLock> ListedStorage::try_lock_at_once(const std::string& path) {
  return watch(path, store_->try_lock_at_once(path));
}

bool ListedStorage::is_locked(const std::string& path) {
  if (holds(path) && have_listing()) {
    const std::lock_guard lock(mutex_);
    if (!files_.contains(base_name(path))) {
      return false;
    }
  }
  return store_->is_locked(path);
}

std::unique_ptr<StorageLock> ListedStorage::watch(const std::string& path, std::unique_ptr<StorageLock> lock) {
  look_again();
  return lock && holds(path) ? std::make_unique<Lock>(*this, path, std::move(lock)) : std::move(lock);
}

bool ListedStorage::is_visited(const std::string& folder) {
  std::unique_lock lock(mutex_);
  if (visitor_ != process_id()) {
    return false;
  }
  if (const auto known = is_ours_.find(folder); known != is_ours_.end()) {
    return known->second;
  }
  lock.unlock();
  const bool is_ours = folder == folder_ || store_->canonical(folder) == store_->canonical(folder_);
  lock.lock();
  return is_ours_[folder] = is_ours;
}

bool ListedStorage::holds(const std::string& path) {
  const std::string name = base_name(path);
  return !name.empty() && name != "." && name != ".." && is_visited(folder_of(path));
}

bool ListedStorage::have_listing() {
  std::unique_lock lock(mutex_);
  if (is_current_) {
    return has_listing_;
  }
  lock.unlock();
  std::optional<std::vector<ListedFile>> listing = store_->list_with_status(folder_);
  lock.lock();
  is_current_ = true;
  has_listing_ = listing.has_value();
  files_.clear();
  for (ListedFile& file : std::move(listing).value_or(std::vector<ListedFile>())) {
    // A name may be both an object and the start of others' names.
    if (const auto [known, is_new] = files_.try_emplace(std::move(file.name), std::move(file.status)); !is_new) {
      known->second.reset();
    }
  }
  std::erase_if(copies_, [&](const auto& copy) {
    const auto file = files_.find(copy.first);
    const bool is_outdated = file == files_.end() || !file->second || file->second->version != copy.second.version;
    copied_bytes_ -= is_outdated ? copy.second.bytes->size() : 0;
    return is_outdated;
  });
  return has_listing_;
}

void ListedStorage::note_written(const std::string& path, const FileStatus& status) {
  const std::lock_guard lock(mutex_);
  files_[base_name(path)] = status.version.empty() ? std::nullopt : std::optional(status);
}

void ListedStorage::note_removed(const std::string& path) {
  const std::lock_guard lock(mutex_);
  files_.erase(base_name(path));
}

void ListedStorage::keep_copy(const std::string& path, const std::string& version,
                              std::shared_ptr<const std::string> bytes) {
  const std::lock_guard lock(mutex_);
  if (copied_bytes_ + bytes->size() > kMostCopiedBytes) {
    copies_.clear();
    copied_bytes_ = 0;
  }
  Copy& copy = copies_[base_name(path)];
  copied_bytes_ += bytes->size() - (copy.bytes ? copy.bytes->size() : 0);
  copy = {version, std::move(bytes)};
}

}  // namespace tensorkeep
