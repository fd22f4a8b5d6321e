#include "tools/repair/mended_storage.h"

#include <algorithm>

#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

class MendedFile : public ReadableFile {
 public:
  MendedFile(std::unique_ptr<ReadableFile> file, format::RecoveredTable table)
      : file_(std::move(file)), table_(std::move(table)), status_(file_->status()) {
    status_.size = table_.kept + table_.tail.size();
  }

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    const std::size_t stored = offset < table_.kept ? std::min<std::uint64_t>(out.size(), table_.kept - offset) : 0;
    const std::size_t done = stored == 0 ? 0 : file_->read(offset, out.first(stored));
    if (offset + done < table_.kept || offset + done >= status_.size) {
      return done;
    }
    return done + table_.tail.copy(out.data() + done, out.size() - done, offset + done - table_.kept);
  }

 private:
  std::unique_ptr<ReadableFile> file_;
  format::RecoveredTable table_;
  FileStatus status_;
};

class MendedStorage : public Storage {
 public:
  MendedStorage(std::shared_ptr<Storage> storage, std::map<std::string, format::RecoveredTable> tables,
                std::map<std::string, std::string> renames)
      : storage_(std::move(storage)), tables_(std::move(tables)), renames_(std::move(renames)) {}

  StorageTraits traits() const override { return storage_->traits(); }
  std::optional<FileStatus> status(const std::string& path) override { return storage_->status(stored_name(path)); }
  std::vector<std::string> list(const std::string& folder) override { return storage_->list(folder); }
  std::string canonical(const std::string& path) override { return storage_->canonical(path); }

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    const auto table = tables_.find(path);
    return table == tables_.end() ? storage_->open(stored_name(path))
                                  : std::make_unique<MendedFile>(storage_->open(path), table->second);
  }

  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t, bool) override { refuse(path); }
  void remove(const std::string& path) override { refuse(path); }

 private:
  const std::string& stored_name(const std::string& path) const {
    const auto found = renames_.find(path);
    return found == renames_.end() ? path : found->second;
  }

  [[noreturn]] static void refuse(const std::string& path) {
    throw UnsupportedError(path + ": a checkpoint that is being examined is only read");
  }

  std::shared_ptr<Storage> storage_;
  std::map<std::string, format::RecoveredTable> tables_;
  std::map<std::string, std::string> renames_;
};

}  // namespace

std::shared_ptr<Storage> mended_storage(std::shared_ptr<Storage> storage,
                                        std::map<std::string, format::RecoveredTable> tables,
                                        std::map<std::string, std::string> renames) {
  return std::make_shared<MendedStorage>(std::move(storage), std::move(tables), std::move(renames));
}

}  // namespace tensorkeep
