#include "reliability/simulated_disk.h"

#include <algorithm>
#include <cerrno>

#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep::test {

class SimulatedDisk::Input : public ReadableFile {
 public:
  Input(SimulatedDisk& disk, std::string path)
      : disk_(disk), path_(std::move(path)), inode_(disk.require(path_)), status_(disk.status_of(inode_)) {
    if (status_.is_folder) {
      throw IoError(path_ + ": it is a folder", EISDIR);
    }
  }

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    std::size_t size = 0;
    disk_.take({"read", path_}, [&] {
      if (disk_.kind_ == DiskKind::kObjectStore && disk_.require(path_) != inode_) {
        throw NotFoundError(path_ + ": the object has been replaced");
      }
      const std::string& bytes = disk_.state_.file(inode_).bytes;
      size = offset < bytes.size() ? bytes.copy(out.data(), out.size(), offset) : 0;
    });
    return size;
  }

  std::shared_ptr<const char> map() const override {
    const std::lock_guard lock(disk_.mutex_);
    const auto copy = std::make_shared<const std::string>(disk_.state_.file(inode_).bytes);
    return {copy, copy->data()};
  }

 private:
  SimulatedDisk& disk_;
  std::string path_;
  DiskState::Inode inode_;
  FileStatus status_;
};

class SimulatedDisk::Output : public WritableFile {
 public:
  Output(SimulatedDisk& disk, std::string path, bool durable)
      : disk_(disk), path_(std::move(path)), inode_(disk.state_.add({})), durable_(durable) {
    if (disk_.kind_ != DiskKind::kObjectStore) {
      disk_.require(folder_of(path_));
      disk_.set_name(path_, std::nullopt);
      disk_.set_name(path_, inode_);
    }
  }

  void write(std::uint64_t offset, std::span<const char> bytes) override {
    disk_.take({"write", path_, true}, [&] {
      std::string& held = disk_.state_.file(inode_).bytes;
      held.resize(std::max<std::size_t>(held.size(), offset + bytes.size()));
      std::ranges::copy(bytes, held.data() + offset);
    });
  }

  void close() override {
    disk_.take({"close", path_, true}, [&] {
      const bool is_upload = disk_.kind_ == DiskKind::kObjectStore;
      disk_.state_.file(inode_).synced = is_upload || (durable_ && disk_.honours_sync(path_));
      if (is_upload) {
        disk_.set_name(path_, inode_);
      }
    });
  }

  std::string version() const override { return std::to_string(inode_); }

 private:
  SimulatedDisk& disk_;
  std::string path_;
  DiskState::Inode inode_;
  bool durable_;
};

class SimulatedDisk::Lock : public StorageLock {
 public:
  Lock(SimulatedDisk& disk, std::string path) : disk_(disk), path_(std::move(path)) {
    disk_.locked_.insert(path_);
    if (!disk_.state_.find(path_)) {
      disk_.set_name(path_, disk_.state_.add({.synced = true}));
    }
  }

  ~Lock() override {
    const std::lock_guard lock(disk_.mutex_);
    if (!disk_.keeps_lock_files) {
      disk_.set_name(path_, std::nullopt);
    }
    disk_.locked_.erase(path_);
  }

 private:
  SimulatedDisk& disk_;
  std::string path_;
};

IoOptions SimulatedDisk::io() {
  const auto keep = [this](const std::string& warning) {
    const std::lock_guard lock(mutex_);
    warnings_.push_back(warning);
  };
  return {.storage = std::shared_ptr<Storage>(this, [](Storage*) {}), .threads = 1, .warn = keep};
}

DiskState SimulatedDisk::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

std::vector<std::string> SimulatedDisk::warnings() const {
  const std::lock_guard lock(mutex_);
  return warnings_;
}

std::string& SimulatedDisk::bytes_of(const std::string& path) { return state_.file(require(path)).bytes; }

StorageTraits SimulatedDisk::traits() const { return {.is_file_system = kind_ != DiskKind::kObjectStore}; }

std::optional<FileStatus> SimulatedDisk::status(const std::string& path) {
  std::optional<FileStatus> found;
  take({"status", path}, [&] {
    if (const std::optional<DiskState::Inode> inode = state_.find(path)) {
      found = status_of(*inode);
    }
  });
  return found;
}

std::vector<std::string> SimulatedDisk::list(const std::string& folder) {
  std::vector<std::string> names;
  take({"list", folder}, [&] { names = state_.list(folder); });
  return names;
}

std::optional<std::vector<ListedFile>> SimulatedDisk::list_with_status(const std::string& folder) {
  std::vector<ListedFile> files;
  take({"list", folder}, [&] {
    for (const std::string& name : state_.list(folder)) {
      files.push_back({name, status_of(require(join_path(folder, name)))});
    }
  });
  return files;
}

std::unique_ptr<ReadableFile> SimulatedDisk::open(const std::string& path) {
  std::unique_ptr<ReadableFile> file;
  take({"open", path}, [&] { file = std::make_unique<Input>(*this, path); });
  return file;
}

std::unique_ptr<WritableFile> SimulatedDisk::create(const std::string& path, std::uint64_t /*size*/, bool durable) {
  std::unique_ptr<WritableFile> file;
  take({"create", path, true}, [&] { file = std::make_unique<Output>(*this, path, durable); });
  return file;
}

void SimulatedDisk::remove(const std::string& path) {
  take({"remove", path, true}, [&] {
    if (!state_.list(path).empty()) {
      throw IoError(path + ": the folder is not empty", ENOTEMPTY);
    }
    set_name(path, std::nullopt);
  });
}

void SimulatedDisk::make_folder(const std::string& path) {
  take({"make_folder", path, true}, [&] {
    require(folder_of(path));
    if (!state_.find(path)) {
      set_name(path, state_.add({.is_folder = true, .synced = true}));
    }
  });
}

void SimulatedDisk::sync_folder(const std::string& folder) {
  take({"sync_folder", folder, true}, [&] {
    if (kind_ != DiskKind::kObjectStore && honours_sync(folder)) {
      require(folder);
      state_.sync_folder(folder);
    }
  });
}

void SimulatedDisk::rename(const std::string& from, const std::string& to) {
  if (kind_ == DiskKind::kObjectStore) {
    return Storage::rename(from, to);
  }
  take({"rename", to, true}, [&] {
    const DiskState::Inode inode = require(from);
    if (folder_of(from) == folder_of(to)) {
      state_.change({{from, std::nullopt}, {to, inode}});
    } else {
      set_name(to, inode);
      set_name(from, std::nullopt);
    }
  });
}

bool SimulatedDisk::link(const std::string& from, const std::string& to) {
  if (kind_ != DiskKind::kFileSystem) {
    return false;
  }
  take({"link", to, true}, [&] {
    if (state_.find(to)) {
      throw IoError(to + ": the name is taken", EEXIST);
    }
    set_name(to, require(from));
  });
  return true;
}

bool SimulatedDisk::share(const std::string& from, const std::string& to, const std::string& /*like*/, bool durable) {
  if (kind_ == DiskKind::kObjectStore) {
    take({"copy", to, true}, [&] { set_name(to, state_.add(state_.file(require(from)))); });
    return true;
  }
  if (!link(from, to)) {
    return false;
  }
  take({"sync", to, true}, [&] { state_.file(require(to)).synced |= durable && honours_sync(to); });
  return true;
}

std::string SimulatedDisk::stored_at(const std::string& path) {
  return kind_ == DiskKind::kObjectStore ? "" : status(path).value_or(FileStatus()).version;
}

std::unique_ptr<StorageLock> SimulatedDisk::try_lock(const std::string& path) {
  std::unique_ptr<StorageLock> lock;
  take({"lock", path, true}, [&] {
    if (kind_ != DiskKind::kObjectStore) {
      require(folder_of(path));
    }
    lock = locked_.contains(path) ? nullptr : std::make_unique<Lock>(*this, path);
  });
  return lock;
}

bool SimulatedDisk::is_locked(const std::string& path) {
  bool is_held = false;
  take({"is_locked", path}, [&] { is_held = locked_.contains(path); });
  return is_held;
}

void SimulatedDisk::take(const DiskStep& step, const std::function<void()>& action) {
  if (before_step) {
    before_step(step);
  }
  {
    const std::lock_guard lock(mutex_);
    action();
  }
  if (after_step) {
    after_step(step);
  }
}

FileStatus SimulatedDisk::status_of(DiskState::Inode inode) {
  const DiskState::File& file = state_.file(inode);
  return {.is_folder = file.is_folder, .size = file.bytes.size(), .version = std::to_string(inode)};
}

DiskState::Inode SimulatedDisk::require(const std::string& path) const {
  if (const std::optional<DiskState::Inode> inode = state_.find(path)) {
    return *inode;
  }
  throw NotFoundError(path + ": there is no such file or folder");
}

void SimulatedDisk::set_name(const std::string& path, std::optional<DiskState::Inode> inode) {
  if (state_.find(path) == inode) {
    return;
  }
  if (kind_ == DiskKind::kObjectStore && inode && !state_.find(folder_of(path))) {
    set_name(folder_of(path), state_.add({.is_folder = true, .synced = true}));
  }
  state_.change({{path, inode}});
  if (kind_ == DiskKind::kObjectStore) {
    state_.sync_folder(folder_of(path));
  }
}

}  // namespace tensorkeep::test
