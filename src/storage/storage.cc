#include "tensorkeep/storage.h"

#include <fmt/core.h>

#include <mutex>

#include "storage/aliased_storage.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

struct ResolverSlot {
  std::mutex mutex;
  UrlResolver resolver;
};

ResolverSlot& resolver_slot() {
  static ResolverSlot slot;
  return slot;
}

UrlResolver current_resolver() {
  const std::lock_guard lock(resolver_slot().mutex);
  return resolver_slot().resolver;
}

}  // namespace

void Storage::rename(const std::string& from, const std::string& /*to*/) {
  throw UnsupportedError(fmt::format("{}: this storage cannot rename files", from));
}

std::unique_ptr<StorageLock> Storage::try_lock(const std::string& /*path*/) { return std::make_unique<StorageLock>(); }

void set_url_resolver(UrlResolver resolver) {
  const std::lock_guard lock(resolver_slot().mutex);
  resolver_slot().resolver.swap(resolver);
}

std::shared_ptr<Storage> storage_for(std::string_view path, const IoOptions& io) {
  if (path.find('\0') != std::string_view::npos) {
    throw InvalidArgumentError(fmt::format("{}: a path cannot hold a NUL character", path));
  }
  if (io.storage) {
    return io.storage;
  }
  if (!is_url(path)) {
    refuse_collapsed_url(path);
    return local_storage();
  }
  if (path.starts_with(kFileUrlStart)) {
    return file_url_storage();
  }
  if (const UrlResolver resolver = current_resolver()) {
    return resolver(std::string(path));
  }
  throw UnsupportedError(fmt::format(
      "{}: this program has no driver for URLs; the Python package and the command that pip installs have them", path));
}

}  // namespace tensorkeep
