#include "tensorkeep/storage.h"

#include <fmt/core.h>

#include "platform/fork.h"
#include "storage/aliased_storage.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

struct ResolverSlot {
  Mutex mutex;
  /// Copying or destroying a resolver runs the user's code, which must not happen under the mutex.
  std::shared_ptr<const UrlResolver> resolver;
};

ResolverSlot& resolver_slot() {
  return process_wide([] { return ResolverSlot(); });
}

UrlResolver current_resolver() {
  std::unique_lock lock(resolver_slot().mutex);
  const std::shared_ptr<const UrlResolver> resolver = resolver_slot().resolver;
  lock.unlock();
  return resolver ? *resolver : nullptr;
}

}  // namespace

void Storage::rename(const std::string& from, const std::string& /*to*/) {
  throw UnsupportedError(fmt::format("{}: this storage cannot rename files", from));
}

std::unique_ptr<StorageLock> Storage::try_lock(const std::string& /*path*/) { return std::make_unique<StorageLock>(); }

void set_url_resolver(UrlResolver resolver) {
  auto shared = std::make_shared<const UrlResolver>(std::move(resolver));
  const std::lock_guard lock(resolver_slot().mutex);
  resolver_slot().resolver.swap(shared);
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
