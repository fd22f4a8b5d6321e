#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/driver.h"

namespace tensorkeep {

/// An item whose bytes the base seems to hold already.
struct UnchangedPiece {
  /// In the base's catalogue.
  const format::Piece* stored = nullptr;
  /// Of the item, with its fingerprint.
  format::Checksums checksums{};
  bool is_strings = false;
};

/// The checkpoint that an incremental save builds on: what of it is unchanged, and whether its files can be trusted.
class BaseBundle {
 public:
  /// Opens `plan.options.base`, or throws as a Reader does. `plan` must outlive this object.
  explicit BaseBundle(const WritePlan& plan);

  /// For each item, the piece with its name, dtype, shape, slice, CRC and hash. A piece that has no hash is taken on
  /// its CRC, so its file needs `check`.
  std::vector<std::optional<UnchangedPiece>> compare(std::span<const WriteItem* const> items, Progress& progress);

  std::string path_of(std::uint32_t file) const { return source_->files().path(file); }

  /// Throws NotFoundError if the file is missing.
  FileStatus status_of(std::uint32_t file) const { return source_->files().open(file)->status(); }

  /// For pieces of one file that has just been shared: whether it must be read before it is relied on.
  bool needs_check(std::span<const UnchangedPiece* const> pieces) const;

  /// Reads those pieces from the file at `path`, and says whether they have the items' hashes. Throws CorruptError if
  /// the reason is damage.
  bool check(const std::string& path, std::span<const UnchangedPiece* const> pieces, Progress& progress) const;

  /// Fingerprint::file_stamp for a file of this status.
  std::uint32_t stamp_of(const FileStatus& status) const;

 private:
  const format::Piece* counterpart_of(const WriteItem& item);

  const WritePlan& plan_;
  std::unique_ptr<Source> source_;
  bool is_old_ = false;
  /// The pieces of those tensors with slices that have been looked at, by the tensor's position.
  std::map<std::size_t, std::map<Box, const format::Piece*>> slices_;
};

}  // namespace tensorkeep
