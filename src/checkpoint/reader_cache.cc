#include "checkpoint/reader_cache.h"

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "storage/files.h"

namespace tensorkeep::train {
namespace {

auto is_reader_of(const Location& location) {
  return [&location](const Reader& reader) {
    const Location& held = OpenCheckpoint::of(reader).asked();
    return held.format == location.format && held.path == location.path && held.files == location.files &&
           held.inside == location.inside;
  };
}

}  // namespace

Reader CachedReaders::open(const std::shared_ptr<Storage>& storage, const Location& location) {
  if (std::optional<Reader> held = find(location); held && !held->replaced()) {
    return *std::move(held);
  }
  drop_replaced();
  Reader reader = OpenCheckpoint::open(storage, location, options_);
  // Declared before the lock, so that files are closed after it is released.
  std::list<Reader> dropped;
  const std::lock_guard lock(mutex_);
  drop(location, dropped);
  readers_.push_front(reader);
  if (readers_.size() > capacity_) {
    dropped.splice(dropped.end(), readers_, std::prev(readers_.end()));
  }
  return reader;
}

std::size_t CachedReaders::size() const {
  const std::lock_guard lock(mutex_);
  return readers_.size();
}

void CachedReaders::clear() {
  std::list<Reader> dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(readers_);
}

std::optional<Reader> CachedReaders::find(const Location& location) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(readers_, is_reader_of(location));
  if (found == readers_.end()) {
    return std::nullopt;
  }
  readers_.splice(readers_.begin(), readers_, found);
  return readers_.front();
}

void CachedReaders::drop_replaced() {
  std::unique_lock lock(mutex_);
  const std::list<Reader> held = readers_;
  lock.unlock();
  for (const Reader& reader : held) {
    bool is_stale = true;
    try {
      is_stale = reader.replaced();
    } catch (const Error&) {
      // Trouble with one checkpoint's storage must not stop the opening of another.
    }
    if (is_stale) {
      std::list<Reader> dropped;
      const std::lock_guard relock(mutex_);
      drop(OpenCheckpoint::of(reader).asked(), dropped);
    }
  }
}

void CachedReaders::drop(const Location& location, std::list<Reader>& dropped) {
  if (const auto found = std::ranges::find_if(readers_, is_reader_of(location)); found != readers_.end()) {
    dropped.splice(dropped.end(), readers_, found);
  }
}

ReaderCache::ReaderCache(std::size_t capacity, ReadOptions options)
    : readers_(std::make_shared<CachedReaders>(capacity, std::move(options))) {}

Reader ReaderCache::open(std::string_view path) const {
  const IoOptions& io = readers_->options().io;
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  return readers_->open(storage, locate(*storage, path, io));
}

std::size_t ReaderCache::size() const { return readers_->size(); }

void ReaderCache::clear() const { readers_->clear(); }

}  // namespace tensorkeep::train
