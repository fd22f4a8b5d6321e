#include "storage/anchored_storage.h"

#include "storage/paths.h"

namespace tensorkeep {
namespace {

class AnchoredStorage : public Storage {
 public:
  StorageTraits traits() const override { return files_->traits(); }
  std::optional<FileStatus> status(const std::string& path) override { return files_->status(full(path)); }
  std::vector<std::string> list(const std::string& folder) override { return files_->list(full(folder)); }
  std::unique_ptr<ReadableFile> open(const std::string& path) override { return files_->open(full(path)); }
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override {
    return files_->create(full(path), size, durable);
  }
  void remove(const std::string& path) override { files_->remove(full(path)); }
  void make_folder(const std::string& path) override { files_->make_folder(full(path)); }
  void sync_folder(const std::string& folder) override { files_->sync_folder(full(folder)); }
  void rename(const std::string& from, const std::string& to) override { files_->rename(full(from), full(to)); }
  bool link(const std::string& from, const std::string& to) override { return files_->link(full(from), full(to)); }
  std::unique_ptr<StorageLock> try_lock(const std::string& path) override { return files_->try_lock(full(path)); }
  std::string canonical(const std::string& path) override { return files_->canonical(full(path)); }

 private:
  std::string full(const std::string& path) const {
    return is_absolute(path) ? path : path.empty() ? anchor_ : join_path(anchor_, path);
  }

  std::shared_ptr<Storage> files_ = local_storage();
  std::string anchor_ = files_->canonical(".");
};

}  // namespace

IoOptions anchored(IoOptions io, std::string_view path) {
  if (!io.storage && !is_absolute(path)) {
    io.storage = std::make_shared<AnchoredStorage>();
  }
  return io;
}

}  // namespace tensorkeep
