#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/file_table.h"
#include "core/box.h"
#include "core/parallel.h"
#include "format/catalogue.h"
#include "tensorkeep/reader.h"

namespace tensorkeep {

/// One part of one stored piece, on its way to a caller.
struct PieceRead {
  const TensorInfo* tensor = nullptr;
  const format::Piece* piece = nullptr;
  /// The piece's slice as the file spells it, and the shape that results; null and the tensor's if it is stored whole.
  const Slice* slice = nullptr;
  const Shape* shape = nullptr;
  /// The part wanted, counted from the piece's corner; no extents for all of it.
  Box region{};
  /// Where it goes: the place of its first element, or null to check the bytes without keeping them.
  void* out = nullptr;
  /// Of `out`; empty if the part lies there as one dense run.
  Strides out_strides{};
};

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

  /// Whether the checkpoint's path no longer leads to what was opened.
  virtual bool replaced() const = 0;
};

/// Opens a V2 checkpoint.
std::unique_ptr<Source> open_bundle(const std::shared_ptr<Storage>& storage, const std::string& prefix);

/// Opens V1 files as one checkpoint. Files that disagree about a tensor make that tensor unreadable.
std::unique_ptr<Source> open_v1_files(const std::shared_ptr<Storage>& storage, std::vector<std::string> paths);

/// Opens a safetensors file, or the JSON index of several.
std::unique_ptr<Source> open_safetensors(const std::shared_ptr<Storage>& storage, const std::string& path);

}  // namespace tensorkeep
