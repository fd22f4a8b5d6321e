#include "storage/aliased_storage.h"

#include "platform/fork.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

class AliasedStorage : public Storage {
 public:
  using PathMap = std::function<std::string(const std::string&)>;

  /// `local` gives the local path for a name, and `scheme` starts every canonical one.
  AliasedStorage(PathMap local, std::string_view scheme) : local_(std::move(local)), scheme_(scheme) {}

  StorageTraits traits() const override { return files_->traits(); }
  std::optional<FileStatus> status(const std::string& path) override { return files_->status(local_(path)); }
  std::vector<std::string> list(const std::string& folder) override { return files_->list(local_(folder)); }
  std::unique_ptr<ReadableFile> open(const std::string& path) override { return files_->open(local_(path)); }
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override {
    return files_->create(local_(path), size, durable);
  }
  void remove(const std::string& path) override { files_->remove(local_(path)); }
  void make_folder(const std::string& path) override { files_->make_folder(local_(path)); }
  void sync_folder(const std::string& folder) override { files_->sync_folder(local_(folder)); }
  void rename(const std::string& from, const std::string& to) override { files_->rename(local_(from), local_(to)); }
  bool link(const std::string& from, const std::string& to) override { return files_->link(local_(from), local_(to)); }
  std::unique_ptr<StorageLock> try_lock(const std::string& path) override { return files_->try_lock(local_(path)); }
  bool is_locked(const std::string& path) override { return files_->is_locked(local_(path)); }
  void copy_permissions(const std::string& from, const std::string& to) override {
    files_->copy_permissions(local_(from), local_(to));
  }
  void copy_write_permissions(const std::string& from, const std::string& to) override {
    files_->copy_write_permissions(local_(from), local_(to));
  }
  bool share(const std::string& from, const std::string& to, const std::string& like, bool durable) override {
    return files_->share(local_(from), local_(to), like.empty() ? "" : local_(like), durable);
  }
  std::string stored_at(const std::string& path) override { return files_->stored_at(local_(path)); }
  std::string canonical(const std::string& path) override { return scheme_ + files_->canonical(local_(path)); }

 private:
  std::shared_ptr<Storage> files_ = local_storage();
  PathMap local_;
  std::string scheme_;
};

std::string path_of_file_url(const std::string& url) {
  // What folder_of makes of `file:///name` and of `file://name`.
  if (url == kFileUrlStart || url == "file:/") {
    return url == kFileUrlStart ? "/" : "";
  }
  return url.starts_with(kFileUrlStart) ? url.substr(kFileUrlStart.size()) : url;
}

}  // namespace

std::shared_ptr<Storage> file_url_storage() {
  return process_wide([] { return std::make_shared<AliasedStorage>(path_of_file_url, kFileUrlStart); });
}

IoOptions anchored(IoOptions io, std::string_view path) {
  if (!io.storage && !is_absolute(path)) {
    refuse_collapsed_url(path);
    const auto from_anchor = [anchor = local_storage()->canonical(".")](const std::string& name) {
      return is_absolute(name) ? name : name.empty() ? anchor : join_path(anchor, name);
    };
    io.storage = std::make_shared<AliasedStorage>(from_anchor, "");
  }
  return io;
}

}  // namespace tensorkeep
