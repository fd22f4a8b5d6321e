#include "storage/file_url_storage.h"

namespace tensorkeep {
namespace {

class FileUrlStorage : public Storage {
 public:
  StorageTraits traits() const override { return local_->traits(); }
  std::optional<FileStatus> status(const std::string& url) override { return local_->status(path_of(url)); }
  std::vector<std::string> list(const std::string& url) override { return local_->list(path_of(url)); }
  std::unique_ptr<ReadableFile> open(const std::string& url) override { return local_->open(path_of(url)); }
  std::unique_ptr<WritableFile> create(const std::string& url, std::uint64_t size, bool durable) override {
    return local_->create(path_of(url), size, durable);
  }
  void remove(const std::string& url) override { local_->remove(path_of(url)); }
  void make_folder(const std::string& url) override { local_->make_folder(path_of(url)); }
  void sync_folder(const std::string& url) override { local_->sync_folder(path_of(url)); }
  void rename(const std::string& from, const std::string& to) override { local_->rename(path_of(from), path_of(to)); }
  bool link(const std::string& from, const std::string& to) override {
    return local_->link(path_of(from), path_of(to));
  }
  std::unique_ptr<StorageLock> try_lock(const std::string& url) override { return local_->try_lock(path_of(url)); }
  bool is_locked(const std::string& url) override { return local_->is_locked(path_of(url)); }
  std::string canonical(const std::string& url) override {
    return std::string(kFileUrlStart) + local_->canonical(path_of(url));
  }

 private:
  static std::string path_of(const std::string& url) {
    // What folder_of makes of `file:///name` and of `file://name`.
    if (url == kFileUrlStart || url == "file:/") {
      return url == kFileUrlStart ? "/" : "";
    }
    return url.starts_with(kFileUrlStart) ? url.substr(kFileUrlStart.size()) : url;
  }

  std::shared_ptr<Storage> local_ = local_storage();
};

}  // namespace

std::shared_ptr<Storage> file_url_storage() {
  static const auto storage = std::make_shared<FileUrlStorage>();
  return storage;
}

}  // namespace tensorkeep
