#pragma once

#include <atomic>
#include <cerrno>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "support/fixtures.h"
#include "tensorkeep/storage.h"

namespace tensorkeep::test {

/// Local files, with a record of what is done to them and a way to stop at any change.
class WatchedStorage : public Storage {
 public:
  /// The base names of the files opened for reading, in order.
  std::vector<std::string> opened;
  std::atomic<int> reads = 0;
  /// Such as "rename m.index", with the name that results.
  std::vector<std::string> changes;
  bool can_link = true;

  /// Lets `count` changes through and fails the next. With `dies`, it fails all later ones too and locks stay behind
  /// as files, as when a process is killed.
  void stop_after(int count, bool dies) {
    allowed_ = count;
    dies_ = dies;
  }
  bool stopped() const { return stopped_; }

  StorageTraits traits() const override { return local_->traits(); }
  std::optional<FileStatus> status(const std::string& path) override { return local_->status(path); }
  std::vector<std::string> list(const std::string& folder) override { return local_->list(folder); }
  std::string canonical(const std::string& path) override { return local_->canonical(path); }

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    opened.push_back(path.substr(path.rfind('/') + 1));
    return std::make_unique<Input>(*this, local_->open(path));
  }
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool /*durable*/) override {
    change("create", path);
    return std::make_unique<Output>(*this, path, local_->create(path, size, false));
  }
  void remove(const std::string& path) override {
    change("remove", path);
    local_->remove(path);
  }
  void make_folder(const std::string& path) override {
    change("mkdir", path);
    local_->make_folder(path);
  }
  void sync_folder(const std::string& /*folder*/) override { change("sync", "folder"); }
  void rename(const std::string& from, const std::string& to) override {
    change("rename", to);
    local_->rename(from, to);
  }
  bool link(const std::string& from, const std::string& to) override {
    change("link", to);
    return can_link && local_->link(from, to);
  }
  std::unique_ptr<StorageLock> try_lock(const std::string& path) override {
    change("lock", path);
    std::unique_ptr<StorageLock> held = local_->try_lock(path);
    return held ? std::make_unique<Lock>(*this, path, std::move(held)) : nullptr;
  }

 private:
  struct Input : ReadableFile {
    Input(WatchedStorage& owner, std::unique_ptr<ReadableFile> inner) : storage(owner), file(std::move(inner)) {}
    const FileStatus& status() const override { return file->status(); }
    std::size_t read(std::uint64_t offset, std::span<char> out) const override {
      ++storage.reads;
      return file->read(offset, out);
    }
    WatchedStorage& storage;
    std::unique_ptr<ReadableFile> file;
  };

  struct Output : WritableFile {
    Output(WatchedStorage& owner, std::string name, std::unique_ptr<WritableFile> inner)
        : storage(owner), path(std::move(name)), file(std::move(inner)) {}
    void write(std::uint64_t offset, std::span<const char> bytes) override {
      storage.change("write", path);
      file->write(offset, bytes);
    }
    void close() override {
      storage.change("close", path);
      file->close();
    }
    WatchedStorage& storage;
    std::string path;
    std::unique_ptr<WritableFile> file;
  };

  struct Lock : StorageLock {
    Lock(WatchedStorage& owner, std::string name, std::unique_ptr<StorageLock> inner)
        : storage(owner), path(std::move(name)), held(std::move(inner)) {}
    ~Lock() override {
      held.reset();
      if (storage.stopped_ && storage.dies_) {
        set_contents(path, "");
      }
    }
    WatchedStorage& storage;
    std::string path;
    std::unique_ptr<StorageLock> held;
  };

  void change(const std::string& what, const std::string& path) {
    const std::lock_guard lock(mutex_);
    if (allowed_-- == 0 || (stopped_ && dies_)) {
      stopped_ = true;
      throw IoError(path + ": the disk failed", EIO);
    }
    changes.push_back(what + " " + path.substr(path.rfind('/') + 1));
  }

  std::shared_ptr<Storage> local_ = local_storage();
  std::mutex mutex_;
  int allowed_ = -1;
  bool dies_ = false;
  std::atomic<bool> stopped_ = false;
};

inline void ignore_warning(const std::string& /*message*/) {}

}  // namespace tensorkeep::test
