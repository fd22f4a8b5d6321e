#include "url_storage.h"

#include <fmt/core.h>

#include <algorithm>

#include "callbacks.h"
#include "conversions.h"

namespace tensorkeep::python {
namespace {

/// Lends memory to Python for one call. A coroutine that outlives the call, as after Ctrl-C, finds the view released.
class LentMemory {
 public:
  LentMemory(const char* data, std::size_t size, int access)
      : view_(nb::steal(PyMemoryView_FromMemory(const_cast<char*>(data), static_cast<Py_ssize_t>(size), access))) {
    if (!view_.is_valid()) {
      throw nb::python_error();
    }
  }
  ~LentMemory() { HeldObject(view_).call_quietly("release"); }
  LentMemory(const LentMemory&) = delete;
  LentMemory& operator=(const LentMemory&) = delete;

  nb::handle view() const { return view_; }

 private:
  nb::object view_;
};

class StoreReadableFile : public ReadableFile {
 public:
  StoreReadableFile(std::shared_ptr<const HeldObject> store, std::string url, FileStatus status)
      : store_(std::move(store)), url_(std::move(url)), status_(std::move(status)) {}

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    const std::size_t size = std::min<std::uint64_t>(out.size(), status_.size - std::min(offset, status_.size));
    if (size > 0) {
      call_python([&] {
        const LentMemory memory(out.data(), size, PyBUF_WRITE);
        store_->attr("read")(path_to_python(url_), name_to_python(status_.version), offset, memory.view());
      });
    }
    return size;
  }

 private:
  std::shared_ptr<const HeldObject> store_;
  std::string url_;
  FileStatus status_;
};

class StoreWritableFile : public WritableFile {
 public:
  StoreWritableFile(nb::object upload, std::string url) : upload_(std::move(upload)), url_(std::move(url)) {}

  ~StoreWritableFile() override {
    if (!closed_) {
      upload_.call_quietly("abort");
    }
  }

  void write(std::uint64_t offset, std::span<const char> bytes) override {
    if (offset != written_) {
      throw InvalidArgumentError(fmt::format("{}: an object is written front to back, but offset {} follows {} bytes",
                                             url_, offset, written_));
    }
    if (!bytes.empty()) {
      call_python([&] { upload_.attr("write")(LentMemory(bytes.data(), bytes.size(), PyBUF_READ).view()); });
    }
    written_ += bytes.size();
  }

  void close() override {
    if (!closed_) {
      version_ = call_python([&] {
        upload_.attr("close")();
        return name_from_python(upload_.attr("version"));
      });
    }
    closed_ = true;
  }

  std::string version() const override { return version_; }

 private:
  HeldObject upload_;
  std::string url_;
  std::string version_;
  std::uint64_t written_ = 0;
  bool closed_ = false;
};

class StoreLease : public StorageLock {
 public:
  explicit StoreLease(nb::object lease) : lease_(std::move(lease)) {}
  ~StoreLease() override { lease_.call_quietly("release"); }

 private:
  HeldObject lease_;
};

FileStatus status_from_python(nb::handle status) {
  return {.is_folder = nb::cast<bool>(status.attr("is_folder")),
          .size = nb::cast<std::uint64_t>(status.attr("size")),
          .modified = nb::cast<double>(status.attr("modified")),
          .version = name_from_python(status.attr("version"))};
}

class FsspecStorage : public Storage {
 public:
  explicit FsspecStorage(nb::object store)
      : traits_{.is_file_system = false,
                .request_bytes = nb::cast<std::size_t>(store.attr("request_bytes")),
                .concurrency = nb::cast<int>(store.attr("concurrency"))},
        store_(std::make_shared<HeldObject>(std::move(store))) {}

  StorageTraits traits() const override { return traits_; }

  std::optional<FileStatus> status(const std::string& path) override {
    return call_python([&] {
      const nb::object found = call("status", path);
      return found.is_none() ? std::nullopt : std::optional(status_from_python(found));
    });
  }

  std::vector<std::string> list(const std::string& folder) override {
    return call_python([&] { return texts_from_python(call("names", folder), path_from_python); });
  }

  std::optional<std::vector<ListedFile>> list_with_status(const std::string& folder) override {
    return call_python([&]() -> std::optional<std::vector<ListedFile>> {
      const nb::object entries = call("statuses", folder);
      if (entries.is_none()) {
        return std::nullopt;
      }
      std::vector<ListedFile> files;
      for (const nb::handle entry : entries) {
        files.push_back({path_from_python(nb::object(entry[0])), status_from_python(nb::object(entry[1]))});
      }
      return files;
    });
  }

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    const std::optional<FileStatus> found = status(path);
    if (!found) {
      throw NotFoundError(fmt::format("{}: cannot open it: it does not exist", path));
    }
    return open_listed(path, *found);
  }

  std::unique_ptr<ReadableFile> open_listed(const std::string& path, const FileStatus& listed) override {
    if (listed.is_folder) {
      throw IoError(fmt::format("{}: cannot open it: it is a folder", path));
    }
    return std::make_unique<StoreReadableFile>(store_, path, listed);
  }

  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool /*durable*/) override {
    return call_python([&] { return std::make_unique<StoreWritableFile>(call("create", path, size), path); });
  }

  void remove(const std::string& path) override {
    call_python([&] { call("remove", path); });
  }

  bool share(const std::string& from, const std::string& to, const std::string& /*like*/, bool /*durable*/) override {
    return call_python([&] { return nb::cast<bool>(call("copy", from, path_to_python(to))); });
  }

  std::unique_ptr<StorageLock> try_lock(const std::string& path) override { return take_lease(path, true); }

  std::unique_ptr<StorageLock> try_lock_at_once(const std::string& path) override { return take_lease(path, false); }

  bool is_locked(const std::string& path) override {
    return call_python([&] { return nb::cast<bool>(call("is_locked", path)); });
  }

  std::string canonical(const std::string& path) override {
    return call_python([&] { return path_from_python(call("canonical", path)); });
  }

 private:
  template <typename... Arguments>
  nb::object call(const char* method, const std::string& path, Arguments... arguments) const {
    return store_->attr(method)(path_to_python(path), arguments...);
  }

  std::unique_ptr<StorageLock> take_lease(const std::string& path, bool may_wait) const {
    return call_python([&] {
      nb::object lease = call("try_lock", path, may_wait);
      return lease.is_none() ? nullptr : std::make_unique<StoreLease>(std::move(lease));
    });
  }

  StorageTraits traits_;
  std::shared_ptr<const HeldObject> store_;
};

}  // namespace

std::shared_ptr<Storage> resolve_with_fsspec(const std::string& url) {
  return call_python([&] {
    const nb::object store_for = nb::module_::import_("tensorkeep._stores").attr("store_for");
    return std::make_shared<FsspecStorage>(store_for(path_to_python(url)));
  });
}

}  // namespace tensorkeep::python
