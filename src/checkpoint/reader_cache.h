#pragma once

#include <list>
#include <memory>
#include <optional>

#include "folder/locate.h"
#include "platform/fork.h"
#include "tensorkeep/restore_ops.h"

namespace tensorkeep::train {

/// What the copies of a ReaderCache share. Storage is never called with the lock held.
class CachedReaders {
 public:
  static CachedReaders& of(const ReaderCache& cache) { return *cache.readers_; }

  CachedReaders(std::size_t capacity, ReadOptions options) : capacity_(capacity), options_(std::move(options)) {}

  const ReadOptions& options() const { return options_; }

  /// Opens exactly `location`, unless it is held and unchanged.
  Reader open(const std::shared_ptr<Storage>& storage, const Location& location);

  std::size_t size() const;
  void clear();

 private:
  std::optional<Reader> find(const Location& location);
  void drop_replaced();
  void drop(const Location& location, std::list<Reader>& dropped);

  std::size_t capacity_;
  ReadOptions options_;
  mutable Mutex mutex_;
  /// The one used last comes first.
  std::list<Reader> readers_;
};

}  // namespace tensorkeep::train
