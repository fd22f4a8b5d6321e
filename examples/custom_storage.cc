// Plugs in a storage of the program's own: an object store that lives in memory.
#include <tensorkeep/reader.h>
#include <tensorkeep/storage.h>
#include <tensorkeep/writer.h>

#include <cstdio>
#include <map>
#include <mutex>
#include <set>
#include <vector>

namespace tk = tensorkeep;

namespace {

/// An object never changes, so those who have it open keep it when it is replaced.
class Object : public tk::ReadableFile {
 public:
  Object(std::shared_ptr<const std::string> bytes, int generation)
      : bytes_(std::move(bytes)), status_{.size = bytes_->size(), .version = std::to_string(generation)} {}

  const tk::FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    return offset < bytes_->size() ? bytes_->copy(out.data(), out.size(), offset) : 0;
  }

 private:
  std::shared_ptr<const std::string> bytes_;
  tk::FileStatus status_;
};

/// Nothing shows before `close`, so an upload that is dropped leaves no trace.
class Upload : public tk::WritableFile {
 public:
  explicit Upload(std::function<void(std::string)> publish) : publish_(std::move(publish)) {}

  void write(std::uint64_t /*offset*/, std::span<const char> bytes) override {
    bytes_.append(bytes.data(), bytes.size());
  }
  void close() override { publish_(std::move(bytes_)); }

 private:
  std::function<void(std::string)> publish_;
  std::string bytes_;
};

/// It leaves out `try_lock`, so two saves to one path must not run at once.
class MemoryStore : public tk::Storage {
 public:
  tk::StorageTraits traits() const override { return {.is_file_system = false}; }

  std::optional<tk::FileStatus> status(const std::string& path) override {
    if (!list(path).empty()) {
      return tk::FileStatus{.is_folder = true};
    }
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(path);
    return found == objects_.end() ? std::nullopt : std::optional(found->second.status());
  }

  std::vector<std::string> list(const std::string& folder) override {
    const std::string start = folder.ends_with('/') ? folder : folder + '/';
    std::set<std::string> names;
    const std::lock_guard lock(mutex_);
    for (auto at = objects_.lower_bound(start); at != objects_.end() && at->first.starts_with(start); ++at) {
      const std::string rest = at->first.substr(start.size());
      names.insert(rest.substr(0, rest.find('/')));
    }
    return {names.begin(), names.end()};
  }

  std::unique_ptr<tk::ReadableFile> open(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(path);
    if (found == objects_.end()) {
      throw tk::NotFoundError(path + ": no such object");
    }
    return std::make_unique<Object>(found->second);
  }

  std::unique_ptr<tk::WritableFile> create(const std::string& path, std::uint64_t /*size*/, bool /*durable*/) override {
    return std::make_unique<Upload>([this, path](std::string bytes) {
      const std::lock_guard lock(mutex_);
      objects_.insert_or_assign(path, Object(std::make_shared<std::string>(std::move(bytes)), ++generation_));
    });
  }

  void remove(const std::string& path) override {
    const std::lock_guard lock(mutex_);
    objects_.erase(path);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Object> objects_;
  int generation_ = 0;
};

}  // namespace

int main() {
  try {
    // Every URL now leads to the store. To use it for one call only, pass it as IoOptions::storage.
    const auto store = std::make_shared<MemoryStore>();
    tk::set_url_resolver([store](const std::string& /*url*/) { return std::shared_ptr<tk::Storage>(store); });

    for (const float value : {1.0F, 2.0F}) {
      const std::vector<float> weights(1000, value);
      tk::Writer writer("ram://run/model");
      writer.add("weights", tk::view_of(weights));
      writer.commit();
    }
    const tk::Tensor weights = tk::Reader::open("ram://run/model").read("weights");
    std::printf("weights[0] = %g\n", weights.values<float>()[0]);
    for (const std::string& name : store->list("ram://run")) {
      std::puts(name.c_str());
    }
  } catch (const tk::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
