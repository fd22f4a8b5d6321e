#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/parallel.h"
#include "engine/annotations.h"
#include "engine/read/catalogue.h"
#include "engine/read/file_table.h"
#include "engine/read/piece_read.h"
#include "tensorkeep/reader.h"
#include "tensorkeep/repair.h"

namespace tensorkeep {

/// What one format contributes to a Reader: a catalogue, and a way to fetch pieces. The Reader does the rest.
/// Any number of threads may use one.
class Source {
 public:
  virtual ~Source() = default;

  virtual const format::Catalogue& catalogue() const = 0;

  virtual const FileTable& files() const = 0;

  /// Carries out `reads`, whose pieces are known to lie within their files, and checks what it reads.
  /// Errors name the file and the tensor. `progress` counts the bytes of the parts wanted.
  virtual void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const = 0;

  /// Whether a piece of numbers has the very bytes in its file that it has in memory.
  virtual bool stores_plain_numbers() const { return false; }

  /// Readable names, roles and layers, for a format that records them without an object graph. Otherwise null.
  virtual const Annotations* annotations() const { return nullptr; }

  /// Whether `read` checks a piece against a checksum that the catalogue does not have, such as that of a zip member.
  virtual bool has_outer_checksum(const format::Piece& /*piece*/) const { return false; }

  /// What is wrong with the files, though it need cost no tensor that is listed. Opening warns of each.
  virtual std::vector<Problem> flaws() const { return {}; }

  /// The text that the files hold beside the tensors, less what tensorkeep puts into every one.
  virtual std::map<std::string, std::string> metadata() const { return {}; }

  /// Whether the checkpoint's path no longer leads to what was opened.
  virtual bool replaced() const = 0;
};

}  // namespace tensorkeep
