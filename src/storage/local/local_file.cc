#include "storage/local/local_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "storage/local/descriptor.h"
#include "storage/local/disk_calls.h"
#include "storage/local/read_descriptor.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

class LocalReadableFile : public ReadableFile {
 public:
  explicit LocalReadableFile(const std::string& path) : file_(path) {}

  const FileStatus& status() const override { return file_.status(); }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    const std::shared_ptr<const Descriptor> descriptor = file_.borrow();
    std::size_t done = 0;
    while (done < out.size()) {
      const ssize_t size = retry_interrupted([&] {
        return pread(descriptor->number(), out.data() + done, std::min(out.size() - done, kLargestSystemTransfer),
                     static_cast<off_t>(offset + done));
      });
      if (size < 0) {
        throw_system_error(file_.path(), "read");
      }
      if (size == 0) {
        break;
      }
      done += size;
    }
    return done;
  }

  std::shared_ptr<const char> map() const override {
    const std::size_t size = status().size;
    void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file_.borrow()->number(), 0);
    if (start == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
      return nullptr;
    }
    return {static_cast<const char*>(start), [start, size](const char*) { munmap(start, size); }};
  }

  void drop_cache() const override {
#if defined(__linux__)
    posix_fadvise(file_.borrow()->number(), 0, 0, POSIX_FADV_DONTNEED);
#endif
  }

 private:
  ReadDescriptor file_;
};

Descriptor create_afresh(const std::string& path) {
  for (;;) {
    if (Descriptor descriptor(path, O_WRONLY | O_CREAT | O_EXCL, Descriptor::InChild::kClosed); descriptor) {
      return descriptor;
    }
    if (errno != EEXIST || (unlink(path.c_str()) != 0 && errno != ENOENT)) {
      throw_system_error(path, "create");
    }
  }
}

class LocalWritableFile : public WritableFile {
 public:
  LocalWritableFile(const std::string& path, std::uint64_t size, bool durable)
      : path_(path), descriptor_(create_afresh(path)), durable_(durable) {
    // Reserving the blocks makes the writes cheaper, and shows a full disk before any time is spent.
    if (size >= kWorthReservingBytes && !reserve_blocks(descriptor_, size) &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
      const int error_number = errno;
      unlink(path.c_str());
      throw_system_error(path_, fmt::format("reserve {} bytes", size), error_number);
    }
  }

  void write(std::uint64_t offset, std::span<const char> bytes) override {
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t size = retry_interrupted([&] {
        return pwrite(descriptor_.number(), bytes.data() + done, std::min(bytes.size() - done, kLargestSystemTransfer),
                      static_cast<off_t>(offset + done));
      });
      if (size <= 0) {
        throw_system_error(path_, "write", size == 0 ? EIO : errno);
      }
      done += size;
    }
    const std::uint64_t passed = (offset + bytes.size()) / kWritebackBytes * kWritebackBytes;
    if (durable_ && passed > offset) {
      // Only a head start for the disk, on all that is dirty up to here: the sync in `close` reports any failure.
      start_writeback(descriptor_, passed);
    }
  }

  void close() override {
    if (durable_ && !sync_to_disk(descriptor_)) {
      throw_system_error(path_, "sync");
    }
    if (!descriptor_.close()) {
      throw_system_error(path_, "close");
    }
  }

 private:
  static constexpr std::uint64_t kWorthReservingBytes = std::uint64_t{256} << 10U;
  static constexpr std::uint64_t kWritebackBytes = std::uint64_t{4} << 20U;

  std::string path_;
  Descriptor descriptor_;
  bool durable_;
};

}  // namespace

std::unique_ptr<ReadableFile> open_local_file(const std::string& path) {
  return std::make_unique<LocalReadableFile>(path);
}

std::unique_ptr<WritableFile> create_local_file(const std::string& path, std::uint64_t size, bool durable) {
  return std::make_unique<LocalWritableFile>(path, size, durable);
}

}  // namespace tensorkeep
