#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tensorkeep {

/// What storage knows about one path.
struct FileStatus {
  bool is_folder = false;
  std::uint64_t size = 0;
  /// Unix seconds of the last change, or 0 if unknown.
  double modified = 0;
  /// Any text that differs whenever the path leads to other contents: an inode with its times, an ETag.
  std::string version{};
  /// Whether the file has another name, under which its bytes would outlive this one.
  bool is_linked = false;
};

/// One entry of a folder.
struct ListedFile {
  std::string name;
  FileStatus status;
};

/// An open file. Any number of threads may read from it at once.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  /// The file as it was when opened.
  virtual const FileStatus& status() const = 0;

  /// Fills `out` from `offset` on and returns the bytes read, which are fewer only where the file ends.
  virtual std::size_t read(std::uint64_t offset, std::span<char> out) const = 0;

  /// The whole file as read-only memory that outlives this object, or null where storage cannot map files.
  /// It should copy nothing: a large read from a file system may call it many times, to ask for read-ahead.
  virtual std::shared_ptr<const char> map() const { return nullptr; }

  /// Asks that the next reads come from the disk itself, and not from a copy in memory that could hide its damage.
  virtual void drop_cache() const {}
};

/// A file being written. Destroying it before `close` gives the write up: an upload is aborted, and a file is left
/// for the caller to remove.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  /// Writes all of `bytes` at `offset`. With StorageTraits::is_file_system, calls come in any order and from several
  /// threads, and never overlap. Otherwise they come one at a time, each starting where the last one ended.
  virtual void write(std::uint64_t offset, std::span<const char> bytes) = 0;

  /// Finishes the file, after making its contents survive a power loss if it was created as durable. On an object
  /// store, this is the moment at which it appears.
  virtual void close() = 0;

  /// After `close`, the FileStatus::version that the file got, or "" if it would take another request to find out.
  virtual std::string version() const { return ""; }
};

/// An exclusive lock that ends when this object is destroyed, or when its process dies.
class StorageLock {
 public:
  virtual ~StorageLock() = default;
};

/// How a storage is best used.
struct StorageTraits {
  /// True: files can be renamed and written at any offset, and stay readable while open even if removed.
  /// False, as for an object store: a file is written front to back, and appears or replaces another whole at `close`.
  bool is_file_system = true;
  /// The bytes to ask for in one read. Neighbouring tensors are joined up to this size, and larger ones split.
  std::size_t request_bytes = std::size_t{256} << 10;
  /// How many reads to keep in flight when the caller names no thread count; 0 for one per processor.
  int concurrency = 0;
};

/// Where checkpoints live. Paths are literal and use '/'; the empty folder is the current one.
///
/// All methods may be called from several threads at once. They throw NotFoundError for a missing path unless stated
/// otherwise, and IoError for any other failure, with the path in the message.
class Storage {
 public:
  virtual ~Storage() = default;

  virtual StorageTraits traits() const = 0;

  /// Nothing if no file or folder is there. Never answered from a cache.
  virtual std::optional<FileStatus> status(const std::string& path) = 0;

  /// The names of the files and folders directly in `folder`, in any order; none if it does not exist.
  /// Never answered from a cache.
  virtual std::vector<std::string> list(const std::string& folder) = 0;

  /// As `list`, with what `status` would say of each, for a store whose listing tells that anyway. It spares a manager
  /// most of its requests. Nothing if this storage cannot, or if its listing may leave files out.
  virtual std::optional<std::vector<ListedFile>> list_with_status(const std::string& /*folder*/) {
    return std::nullopt;
  }

  virtual std::unique_ptr<ReadableFile> open(const std::string& path) = 0;

  /// As `open`, for a file that `list_with_status` has shown. A store need not look it up again, if its reads throw
  /// NotFoundError once the file has another version.
  virtual std::unique_ptr<ReadableFile> open_listed(const std::string& path, const FileStatus& /*listed*/) {
    return open(path);
  }

  /// Starts a file that will hold `size` bytes, or an unknown number if `size` is 0. A file already at `path` is
  /// replaced, never written into: those who have it open or linked keep its contents.
  virtual std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) = 0;

  /// Removes a file or an empty folder. A missing one is no error.
  virtual void remove(const std::string& path) = 0;

  /// Makes one folder whose parent exists. An existing one is no error.
  virtual void make_folder(const std::string& /*path*/) {}

  /// Makes the creations, renames and removals so far in `folder` survive a power loss. A file system must override it.
  virtual void sync_folder(const std::string& /*folder*/) {}

  /// Moves a file over `to` in one step. Needed only with StorageTraits::is_file_system; the default throws
  /// UnsupportedError.
  virtual void rename(const std::string& from, const std::string& to);

  /// Gives the file `from` the additional, so far unused name `to`. Returns false if this storage cannot.
  virtual bool link(const std::string& /*from*/, const std::string& /*to*/) { return false; }

  /// Locks `path`, or returns null if a live process holds it. The lock shows as a file at `path`, which is removed
  /// on release and so stays behind only if its holder dies. The default grants every lock and makes no file.
  virtual std::unique_ptr<StorageLock> try_lock(const std::string& path);

  /// As `try_lock`, where that may wait to find out whether the holder lives. This returns null instead of waiting.
  virtual std::unique_ptr<StorageLock> try_lock_at_once(const std::string& path) { return try_lock(path); }

  /// Whether a live process may hold the lock on `path`. It changes nothing, and does not wait. The default says so of
  /// any file there.
  virtual bool is_locked(const std::string& path) { return status(path).has_value(); }

  /// One spelling for all paths that lead to the same place. `path` need not exist.
  virtual std::string canonical(const std::string& path) { return path; }

  /// Gives the file `to` the permissions of `from`, whose place it is to take, as far as this storage has any and this
  /// process may. A missing `from` is no error.
  virtual void copy_permissions(const std::string& /*from*/, const std::string& /*to*/) {}

  /// If nobody may write the file `to`, lets those of its readers do so who may write `from`. It undoes what `share`
  /// did to the permissions that `to` was given. A missing `from` is no error.
  virtual void copy_write_permissions(const std::string& /*from*/, const std::string& /*to*/) {}

  /// Makes a file at the unused name `to` with the contents of `from`, without moving them through this process: by a
  /// reflink, a hard link or a copy inside a store. What two names share is made read-only. Unless `like` is empty,
  /// `to` is otherwise to have the permissions of that file. With `durable`, the contents then survive a power loss.
  /// Returns false, and makes nothing, if this storage cannot do all that.
  virtual bool share(const std::string& /*from*/, const std::string& /*to*/, const std::string& /*like*/,
                     bool /*durable*/) {
    return false;
  }

  /// A text that is the same for two files if their bytes are stored only once, so that damage to one is damage to
  /// both. Empty if the file is missing, or if this storage keeps all files apart, as an object store does.
  virtual std::string stored_at(const std::string& /*path*/) { return ""; }
};

/// This machine's files.
std::shared_ptr<Storage> local_storage();

/// Returns the storage for a path of the form `scheme://…`, or throws. That storage receives paths with their scheme.
using UrlResolver = std::function<std::shared_ptr<Storage>(const std::string& url)>;

/// Makes URLs work in every call of this process that names no storage of its own. Null removes the resolver.
void set_url_resolver(UrlResolver resolver);

}  // namespace tensorkeep
