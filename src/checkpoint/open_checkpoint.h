#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/once_map.h"
#include "engine/driver.h"
#include "engine/read/slice_map.h"
#include "engine/read/source.h"

namespace tensorkeep {

/// What the copies of a Reader share. It turns requests for tensors into reads of stored pieces, for every format.
class OpenCheckpoint {
 public:
  /// Opens exactly `location`, with no guessing.
  static Reader open(const std::shared_ptr<Storage>& storage, Location location, const ReadOptions& options);

  /// For a source that the caller has opened.
  static Reader open_with(std::unique_ptr<Source> source, Location location, const ReadOptions& options);

  /// What lies behind `reader`, for code that needs more than the public interface.
  static const OpenCheckpoint& of(const Reader& reader) { return *reader.checkpoint_; }

  OpenCheckpoint(Location location, std::unique_ptr<Source> source, ReadOptions options);

  /// What was to be opened, and the checkpoint that it is. They differ only for an archive.
  const Location& asked() const { return asked_; }
  const Location& location() const { return location_; }
  const Source& source() const { return *source_; }
  const ReadOptions& options() const { return options_; }

  const TensorInfo* find(std::string_view name) const;
  const TensorInfo& info(std::string_view name) const;

  /// A request that is known to be covered by pieces which lie within their files.
  struct Selection {
    const TensorInfo* tensor = nullptr;
    /// No extents if it is the whole of a tensor that is stored whole.
    Box box{};
    /// For a tensor stored in slices, those that the box touches.
    std::vector<std::size_t> pieces{};

    Shape shape() const { return box.empty() ? tensor->shape : shape_of(box); }
  };

  /// Does every check that needs no tensor data, so that memory is allocated only for sizes that the files bear out.
  std::vector<Selection> select(std::span<const ReadRequest> requests) const;

  /// Where a selection goes, as in a MutableTensorView of its shape. Null strides mean dense.
  struct Target {
    void* data = nullptr;
    const Strides* strides = nullptr;
  };

  /// Reads each selection into its target. Targets may share memory, as in Reader::read_many_into.
  void read(std::span<const Selection> selections, std::span<const Target> targets) const;

  /// Like read, for targets that are known to share no memory. With no targets, it only checks the selections.
  void read_apart(std::span<const Selection> selections, std::span<const Target> targets) const;

  /// Reads each selection into new memory.
  std::vector<Tensor> read_new(std::span<const Selection> selections) const;

  /// As Reader::map_many.
  std::vector<MappedTensor> map(std::span<const Selection> selections) const;

 private:
  const SliceMap& slice_map(const TensorInfo& tensor) const;
  std::span<const format::Piece> pieces_of(const TensorInfo& tensor) const;
  Selection select_one(const TensorInfo& tensor, const Slice& slice) const;
  void plan_reads(const Selection& selection, const Target& target, std::vector<PieceRead>& reads) const;
  /// For a handler of `error`: says so if the real cause is that the checkpoint was replaced.
  [[noreturn]] void rethrow_explained(const Error& error) const;

  Location asked_;
  Location location_;
  std::unique_ptr<Source> source_;
  ReadOptions options_;
  OnceMap<const TensorInfo*, SliceMap> slice_maps_;
};

}  // namespace tensorkeep
